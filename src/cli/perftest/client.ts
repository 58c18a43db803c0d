import { decodeAddress, UcxError } from "../../index.js";
import { Incomplete, messageOf, type Terminal } from "../command.js";
import { type PlannedTest, soleTest } from "./batch.js";
import type { Control } from "./control.js";
import { measure } from "./measure.js";
import type { Options } from "./options.js";
import { decodeRecord } from "./record.js";
import { encodeRequest } from "./request.js";
import type { Side } from "./session.js";
import { layoutOf, releaseAmong, statesErrorMode } from "./versions.js";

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
      if (release !== undefined) return { peer, release };
      // Releases that share a layout still differ in their messages, so the address decides.
      const address = decodeAddress(peer.workerAddress);
      const actual = releaseAmong(layoutOf(assumed.release), address.release);
      understood = actual !== undefined || address.ucxjs !== undefined;
      release = actual ?? assumed.release;
      if (release !== assumed.release) adjustTo(release, assumed, options, terminal);
      return { peer, release };
    },
    onConnected: () => (understood = true),
  };
  await measure(side, options, plan, terminal).catch((cause: unknown) => {
    if (understood || options.threads || hasOwnCause(cause)) throw cause;
    throw new Error(`${messageOf(cause)}. ${likelyCause(assumed, options)}`, { cause });
  });
}

function adjustTo(
  actual: number,
  assumed: Assumption,
  { params }: Options,
  terminal: Terminal,
): void {
  const fact = `the server is UCX 1.${actual}, not 1.${assumed.release}`;
  if (params.peerErrorMode && statesErrorMode(actual) !== statesErrorMode(assumed.release))
    throw new Error(`${fact}, and has misread -e; restart it, and give --ucx-version 1.${actual}`);
  terminal.warn(`${fact}; going on as 1.${actual}`);
}

/** A request that is misread does not change the server's transports. */
function hasOwnCause(error: unknown): boolean {
  return (
    error instanceof Incomplete ||
    (error instanceof UcxError && error.code === "UCS_ERR_UNREACHABLE")
  );
}

function likelyCause({ release, source }: Assumption, { batchFiles }: Options): string {
  const batchAdvice = batchFiles.length > 0 ? "Check that the server has the same -b. " : "";
  return (
    `${batchAdvice}If the server is not UCX 1.${release} (${source}), that can be the cause: ` +
    `restart it, and give its version with --ucx-version.`
  );
}
