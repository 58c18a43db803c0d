// Batch files: one test a line, as a name followed by flags.
import { readFileSync } from "node:fs";
import { escapeText } from "../../index.js";
import { messageOf, UsageError } from "../command.js";
import { parseFlags, within } from "../flags.js";
import { misfitOf, type Params, type TestParams, toTestParams } from "./params.js";
import { doubtsAbout, doubtsAboutUnits, separateErrorModes, TEST_FLAGS } from "./test-flags.js";
import { UCT_TEST_NAMES } from "./tests.js";

export interface BatchLine {
  readonly name: string;
  /** The file and line, for messages. */
  readonly place: string;
  readonly changes: Partial<Params>;
  /** Why ucxjs cannot run it. */
  readonly refusal: string | undefined;
  readonly isUctTest: boolean;
  readonly gpu: string | undefined;
  readonly warnings: readonly string[];
}

export type Batch = readonly BatchLine[];

export type PlannedTest = RunnableTest | SkippedTest;

export interface RunnableTest {
  /** One from each batch file. */
  readonly names: readonly string[];
  readonly params: TestParams;
}

export interface SkippedTest {
  readonly names: readonly string[];
  readonly reason: string;
  /** A native peer sets out to run it, and has to be told that we do not. */
  readonly peerAttempts: boolean;
  /** The kind of GPU, such as "cuda", without which it does not set out after all. */
  readonly gpu: string | undefined;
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
    return { name: escapeText(name), place, ...within(place, () => parseLine(name, args)) };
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

function parseLine(name: string, args: readonly string[]): Omit<BatchLine, "name" | "place"> {
  if (name.startsWith("-")) throw new UsageError("a line begins with a name for its test");
  if (/\p{Cc}/u.test(name)) throw new UsageError("this is not plain text; save the file as UTF-8");
  if (/[,;|]"?-\w/.test(name)) throw new UsageError("separate the name and the options by spaces");
  const lookalike = [name, ...args].find((word) => /^[\p{Pd}\u2212](?<!-)\w/u.test(word));
  if (lookalike !== undefined)
    throw new UsageError(
      `"${escapeText(lookalike)}" is not an option: its dash is not a plain "-"`,
    );
  const { changes, values, positionals, refusals } = parseFlags(
    separateErrorModes(args),
    TEST_FLAGS,
  );
  const [stray] = positionals;
  if (stray !== undefined) {
    throw new UsageError(
      `"${escapeText(stray)}" is not an option; a line is a one-word name, then options`,
    );
  }
  const isUctTest = values("t").some((test) => UCT_TEST_NAMES.includes(test));
  const [gpu] = /cuda|rocm|\bze\b/.exec([...values("m"), ...values("a")].join()) ?? [];
  const warnings = [...doubtsAbout(values), ...doubtsAboutUnits(values)];
  return { changes, gpu, refusal: refusals[0], isUctTest, warnings };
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
  return combinations.map((lines) => planTest(base, lines));
}

function planTest(base: Params, lines: readonly BatchLine[]): PlannedTest {
  const names = lines.map(({ name }) => name);
  const params = lines.reduce((merged, { changes }) => ({ ...merged, ...changes }), base);
  const place = lines.map((line) => line.place).join(" with ") || "cannot run this test";
  const { test } = params;
  const skip = (reason: string): SkippedTest => {
    const isUcp = test !== undefined && !lines.some(({ isUctTest }) => isUctTest);
    const gpu = lines.find((line) => line.gpu !== undefined)?.gpu;
    return { names, reason, gpu, peerAttempts: isUcp && misfitOf(test, params) === undefined };
  };
  for (const line of lines) {
    if (line.refusal !== undefined) return skip(`${line.place}: ${line.refusal}`);
  }
  try {
    return { names, params: within(place, () => toTestParams(params)) };
  } catch (error) {
    if (!test || lines.length === 0) throw error;
    return skip(messageOf(error));
  }
}

export function isSkipped(test: PlannedTest): test is SkippedTest {
  return "reason" in test;
}

/** The one test of a run without batch files. */
export function soleTest([first]: readonly PlannedTest[]): TestParams | undefined {
  return first?.names.length === 0 && !isSkipped(first) ? first.params : undefined;
}
