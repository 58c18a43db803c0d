import { strict as assert } from "node:assert";
import { ignore } from "../../../src/base/errors.js";
import type { Peer } from "../../../src/protocols/peer/peer.js";
import type { Lane } from "../../../src/transports/lane.js";
import { ExtendedLink } from "../../../src/wireup/extended/extended-link.js";
import { termsOf } from "../../../src/wireup/extended/greeting.js";
import { Handshake } from "../../../src/wireup/handshake.js";
import { AddressLinks } from "../../../src/wireup/native/address-links.js";
import type { Worker } from "../../../src/worker/worker.js";
import { createBareWorker } from "./bare-worker.js";
import { AM_IDS, MESSAGE_BYTES, REGION_BYTES, REGION_OFFSET, TAGS } from "./frame-samples.js";
import { ScriptedPipe } from "./scripted-pipe.js";

export type Join = (worker: Worker, pipe: ScriptedPipe) => Peer;

export const joinUcxjs: Join = ({ parts }, pipe) => {
  const { peers } = parts.protocols;
  const link = ExtendedLink.create(peers, "somewhere", "none");
  link.agree(termsOf(peers));
  link.start(new Handshake(pipe), []);
  return link.peer;
};

/** One lane serves both directions, which spares the dial back. */
export const joinNative: Join = ({ parts }, pipe) => {
  parts.wireup.here.admitsNative = true;
  new AddressLinks(parts.wireup.here).onLane(new Handshake(pipe), pipe.remote);
  const [peer] = parts.protocols.peers.all();
  peer.learn({ kind: "address", remoteId: 3 });
  peer.wire(pipe.receiver as Lane, []);
  return peer;
};

const ZEROS = new Uint8Array(REGION_OFFSET);

/** One operation of each kind, so that every answer has something to hit. */
function startOperations(worker: Worker, peer: Peer, region: Uint8Array): Promise<unknown>[] {
  const endpoint = worker.parts.endpoints.of(peer);
  const remote = endpoint.remoteMemory(worker.mapMemory(region));
  const operations = [
    endpoint.tagSend(0, new Uint8Array(MESSAGE_BYTES)),
    endpoint.tagSend(0, new Uint8Array(8), { sync: true }),
    remote.get(0, MESSAGE_BYTES),
    remote.atomic64("add", 0, 1),
    endpoint.flush(),
    endpoint.tagRecv(TAGS.posted, { into: new Uint8Array(MESSAGE_BYTES) }),
    endpoint.streamRecv({ length: MESSAGE_BYTES }),
  ];
  worker.onTag(TAGS.handled, ignore);
  worker.onAm(AM_IDS.immediate, ignore);
  worker.onAm(AM_IDS.deferred, ({ receive }) => receive(), { deferred: true });
  return operations;
}

/** Gives `input` to a peer with work in hand, ends the connection, and throws what the input caused. */
export async function feedLivePeer(join: Join, input: Uint8Array): Promise<void> {
  const { worker, clock } = createBareWorker();
  const { peers, tables } = worker.parts.protocols;
  const pipe = new ScriptedPipe();
  const peer = join(worker, pipe);
  const memory = new Uint8Array(REGION_BYTES + 2 * REGION_OFFSET);
  const region = memory.subarray(REGION_OFFSET, -REGION_OFFSET);
  let unsettled = 0;
  const settle = (): number => unsettled--;
  for (const operation of startOperations(worker, peer, region)) {
    unsettled++;
    operation.then(settle, settle);
  }
  pipe.feed(input);
  await clock.sleep(1);
  const { error } = peer.lifecycle;
  pipe.end();
  await clock.sleep(10_000);
  // A wireup message can give the lane to another endpoint, and leave this one without a peer.
  if (peer.lanes.size === 0) peer.lifecycle.raise("force");
  await clock.sleep(1);
  clock.stop();

  assert.equal(unsettled, 0, "an operation hangs");
  assert.equal(
    peers.all().length + peers.requests.size + tables.fragments.size,
    0,
    "something is left allocated",
  );
  for (const guard of [memory.subarray(0, REGION_OFFSET), memory.subarray(-REGION_OFFSET)])
    assert.equal(Buffer.compare(guard, ZEROS), 0, "memory outside the region was written");
  if (error) throw error;
}
