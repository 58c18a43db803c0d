// The tests of a batch that ucxjs cannot run, and the peer may.
import { createWorker, decodeAddress, UcxError } from "../../index.js";
import { Incomplete, type Terminal, UsageError } from "../command.js";
import { isSkipped, type PlannedTest, type SkippedTest } from "./batch.js";
import type { Control } from "./control.js";
import { encodeRecord, type PeerRecord } from "./record.js";

const EXIT_SKIPPED = 3;

export function requireRunnable(plan: readonly PlannedTest[]): void {
  if (plan.every(isSkipped) && plan[0]) throw new UsageError(`no test can run: ${plan[0].reason}`);
}

/** Skips the tests of one run so that the two sides stay in step. */
export class Skipper {
  private peerTransports: readonly string[] | undefined = undefined;
  /** Those that were skipped before the peer's address showed whether it has their GPU. */
  private readonly presumed: SkippedTest[] = [];

  constructor(
    private readonly control: Control,
    private readonly terminal: Terminal,
  ) {}

  learn(peer: PeerRecord): void {
    if (this.peerTransports) return;
    this.peerTransports = decodeAddress(peer.workerAddress).entries.map((each) => each.transport);
    const missed = this.presumed.find((test) => this.peerHasGpuFor(test));
    if (!missed) return;
    const problem = `${this.control.peer} has a GPU, and is running ${missed.names.join("/")}`;
    throw new UcxError(
      "UCS_ERR_UNREACHABLE",
      `${problem}; begin the batch with a test that ucxjs can run`,
    );
  }

  async skip(test: SkippedTest): Promise<void> {
    this.terminal.warn(`skipping ${test.names.join("/")}: ${test.reason}`);
    if (!test.peerAttempts) return;
    if (test.gpu !== undefined && !this.peerHasGpuFor(test)) {
      if (!this.peerTransports) this.presumed.push(test);
      return;
    }
    try {
      await this.control.decline(await unreachableRecord());
    } catch (error) {
      // Native leaves at a line that it cannot parse, which matters only if a test is still to run.
      if (!(error instanceof UcxError) || error.code !== "UCS_ERR_CONNECTION_RESET") throw error;
    }
  }

  private peerHasGpuFor({ gpu = "" }: SkippedTest): boolean {
    return this.peerTransports?.some((name) => name.startsWith(`${gpu}_`)) ?? false;
  }
}

/** Native fails a test whose peer it cannot reach, and goes on to its next line. */
async function unreachableRecord(): Promise<Uint8Array> {
  const worker = await createWorker({ transports: ["self"] });
  const workerAddress = await worker.getAddress();
  await worker.close();
  return encodeRecord({ workerAddress, rkey: new Uint8Array(), bufferAddress: 0n });
}

/** Ends a run whose other tests have passed. */
export function reportSkips(plan: readonly PlannedTest[]): void {
  const { length } = plan.filter(isSkipped);
  if (length > 0) throw new Incomplete(`skipped ${length} of ${plan.length} tests`, EXIT_SKIPPED);
}
