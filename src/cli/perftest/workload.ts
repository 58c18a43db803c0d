import type { MemoryRegion } from "../../index.js";
import { atomicTraffic, getTraffic, putPingPongTraffic, putTraffic } from "./memory-traffic.js";
import { amTraffic, streamTraffic, tagTraffic, type TrafficContext } from "./message-traffic.js";
import { oneWay, pingPong, type Role, type Workload } from "./patterns.js";
import type { PeerRecord } from "./record.js";
import { isAtomic } from "./tests.js";
import { Window } from "./window.js";

/** Joins a test's traffic to its pattern. `region` is there in the tests that use remote memory. */
export function createWorkload(
  context: TrafficContext,
  role: Role,
  region: MemoryRegion | undefined,
  peer: PeerRecord,
): Workload {
  const { endpoint, params, fail } = context;
  const { test } = params;
  const { operation } = test;
  const sends = new Window(params.window, fail);

  if (!region) {
    const create =
      operation === "am" ? amTraffic : operation === "stream" ? streamTraffic : tagTraffic;
    return (test.pingPong ? pingPong : oneWay)(create(context), role, sends);
  }

  const { bufferAddress: address, rkey } = peer;
  const remote = endpoint.remoteMemory({ address, length: region.length, rkey });
  const memory = { ...context, region, remote };
  if (test.pingPong) return pingPong(putPingPongTraffic(memory), role, sends);
  if (isAtomic(operation)) return oneWay(atomicTraffic(memory, operation), role, sends);
  return oneWay(operation === "get" ? getTraffic(memory) : putTraffic(memory), role, sends);
}
