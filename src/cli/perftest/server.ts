import { decodeAddress } from "../../index.js";
import { messageOf, type Terminal } from "../command.js";
import { type Batch, isSkipped, type PlannedTest, planTests, soleTest } from "./batch.js";
import type { Control } from "./control.js";
import { laneNoter } from "./lane-note.js";
import { decodeRecord } from "./record.js";
import { banner, BANNER_RULE } from "./report.js";
import type { TestRequest } from "./request.js";
import { type Observer, runTest, type Side } from "./session.js";
import { Skipper } from "./skipping.js";
import { releaseAmong } from "./versions.js";

export interface Client {
  readonly control: Control;
  readonly request: TestRequest;
}

/** Runs whatever one client asks for, and gives what that was. */
export async function serve(
  { control, request }: Client,
  batches: readonly Batch[],
  { threads, terminal }: { threads: boolean; terminal: Terminal },
): Promise<PlannedTest[]> {
  const plan = planFor(request, batches);
  const sole = soleTest(plan);
  terminal.print([...(sole ? banner(sole) : []), BANNER_RULE].join("\n"));

  const side: Side = {
    role: "server",
    control,
    threads,
    async meet(record) {
      const peer = decodeRecord(await control.exchange(record));
      return { peer, release: clientRelease(request, decodeAddress(peer.workerAddress).release) };
    },
  };
  const skipper = new Skipper(control, terminal);
  const observer: Observer = {
    onPeer: (peer) => skipper.learn(peer),
    onReady: laneNoter(terminal),
  };
  for (const test of plan) {
    if (isSkipped(test)) await skipper.skip(test);
    else await runTest(side, test.params, observer);
  }
  return plan;
}

/** Where the address names no release, those of its layout behave alike, or it is a newer one. */
export function clientRelease(request: TestRequest, addressRelease: number | undefined): number {
  const { layout, declaredRelease } = request;
  return declaredRelease ?? releaseAmong(layout, addressRelease) ?? layout.releases[1];
}

function planFor({ params }: TestRequest, batches: readonly Batch[]): PlannedTest[] {
  if (!params.test && batches.length === 0) {
    throw new Error("the client takes its tests from a batch file; give the server the same -b");
  }
  try {
    return planTests(params, batches);
  } catch (cause) {
    // The mistake is the client's, so it is no usage error of this command line.
    throw new Error(messageOf(cause), { cause });
  }
}
