// Batch files: one test a line, as a name followed by flags.
import { readFileSync } from "node:fs";
import { escapeText } from "../../index.js";
import { UsageError } from "../command.js";
import { parseFlags, within } from "../flags.js";
import { type Params, type TestParams, toTestParams } from "./params.js";
import { TEST_FLAGS } from "./test-flags.js";

export interface BatchLine {
  readonly name: string;
  /** The file and line, for messages. */
  readonly place: string;
  readonly changes: Partial<Params>;
}

export type Batch = readonly BatchLine[];

export interface PlannedTest {
  /** One from each batch file. */
  readonly names: readonly string[];
  readonly params: TestParams;
}

export function readBatch(file: string): Batch {
  return parseBatch(
    file,
    within(`cannot read the batch file ${file}`, () => readFileSync(file)),
  );
}

export function parseBatch(file: string, bytes: Uint8Array): Batch {
  const lines = decodeText(bytes).split(/\r\n?|\n/);
  const batch = lines.flatMap((line, index) => {
    const [name, ...args] = line.replace(/(^|\s)#.*/, "").match(/\S+/g) ?? [];
    if (name === undefined) return [];
    const place = `${file}, line ${index + 1}`;
    return { name, place, changes: within(place, () => parseLine(name, args)) };
  });
  if (batch.length === 0) throw new UsageError(`the batch file ${file} holds no test`);
  return batch;
}

/** UTF-8, or the UTF-16 that Windows tools write. The decoder drops a byte order mark. */
function decodeText(bytes: Uint8Array): string {
  const [first, second] = bytes;
  const littleEndian = first === 0xff && second === 0xfe;
  const bigEndian = first === 0xfe && second === 0xff;
  return new TextDecoder(littleEndian ? "utf-16le" : bigEndian ? "utf-16be" : "utf-8").decode(
    bytes,
  );
}

function parseLine(name: string, args: readonly string[]): Partial<Params> {
  if (name.startsWith("-")) throw new UsageError("a line begins with a name for its test");
  if (/\p{Cc}/u.test(name)) throw new UsageError("this is not plain text; save the file as UTF-8");
  const { changes, positionals } = parseFlags(args, TEST_FLAGS);
  const [stray] = positionals;
  if (stray !== undefined) {
    throw new UsageError(
      `"${escapeText(stray)}" is not an option; a line is a one-word name, then options`,
    );
  }
  return changes;
}

/**
 * Every combination of one line from each batch, applied over `base`; the last batch varies fastest.
 * All are checked before any runs.
 */
export function planTests(base: Params, batches: readonly Batch[]): PlannedTest[] {
  const combinations = batches.reduce<BatchLine[][]>(
    (sofar, batch) => sofar.flatMap((lines) => batch.map((line) => [...lines, line])),
    [[]],
  );
  return combinations.map((lines) => {
    const params = lines.reduce((merged, { changes }) => ({ ...merged, ...changes }), base);
    const place = lines.map((line) => line.place).join(" with ") || "cannot run this test";
    return {
      names: lines.map(({ name }) => name),
      params: within(place, () => toTestParams(params)),
    };
  });
}

/** The one test of a run without batch files. */
export function soleTest([first]: readonly PlannedTest[]): TestParams | undefined {
  return first?.names.length === 0 ? first.params : undefined;
}
