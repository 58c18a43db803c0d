import { decodeAddress } from "../../index.js";
import { messageOf, type Terminal } from "../command.js";
import { type PlannedTest, soleTest } from "./batch.js";
import type { Control } from "./control.js";
import type { Options } from "./options.js";
import { decodeRecord, type PeerRecord } from "./record.js";
import { divider, finalRow, heading, progressRow } from "./report.js";
import { encodeRequest } from "./request.js";
import { runTest, type Side } from "./session.js";
import { layoutOf, releaseAmong } from "./versions.js";

/** The release that a client takes its server to be, which it must choose before it hears a byte. */
export interface Assumption {
  readonly release: number;
  /** Where it comes from, for messages. */
  readonly source: string;
}

export async function runAsClient(
  control: Control,
  options: Options,
  plan: readonly PlannedTest[],
  assumed: Assumption,
  terminal: Terminal,
): Promise<void> {
  // With the window filled in, a server never looks it up by a test id that may be off by one.
  control.write(encodeRequest(soleTest(plan) ?? options.params, assumed.release));

  let release: number | undefined;
  let understood = false;
  const side: Side = {
    role: "client",
    control,
    threads: options.threads,
    async meet(record) {
      const peer = decodeRecord(await control.exchange(record));
      release ??= serverRelease(peer, assumed, terminal);
      return { peer, release };
    },
    onConnected: () => (understood = true),
  };
  await measure(side, options, plan, terminal).catch((cause: unknown) => {
    if (understood || options.threads) throw cause;
    throw new Error(`${messageOf(cause)}. ${likelyCause(assumed, options)}`, { cause });
  });
}

/** Runs the tests and prints their results. */
export async function measure(
  side: Side,
  options: Options,
  plan: readonly PlannedTest[],
  terminal: Terminal,
): Promise<void> {
  const print = (lines: readonly string[]): void => lines.forEach((line) => terminal.print(line));
  print(heading(options, options.params, options.batchFiles));
  for (const { names, params } of plan) {
    print(divider(options, names));
    const result = await runTest(side, params, (sofar) =>
      print(progressRow(options, names, sofar)),
    );
    print(finalRow(options, names, result));
  }
}

/** Releases that share a layout still differ in their messages, so the server's address decides. */
function serverRelease(peer: PeerRecord, assumed: Assumption, terminal: Terminal): number {
  const { release: addressRelease } = decodeAddress(peer.workerAddress);
  const actual = releaseAmong(layoutOf(assumed.release), addressRelease) ?? assumed.release;
  if (actual !== assumed.release) {
    terminal.warn(
      `the server is UCX 1.${actual}, not 1.${assumed.release}; going on as 1.${actual}`,
    );
  }
  return actual;
}

function likelyCause({ release, source }: Assumption, { batchFiles }: Options): string {
  const batchAdvice = batchFiles.length > 0 ? " The server also needs the same -b." : "";
  return (
    `If the server is not UCX 1.${release} (${source}), that is the likely cause: ` +
    `restart it, and give its version with --ucx-version.${batchAdvice}`
  );
}
