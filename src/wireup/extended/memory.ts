// Between a Hello on a local socket and its answer, the two sides try to move to shared memory.
// Nothing else is in flight then, so the move cannot lose or reorder anything.
import { malformed } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { FrameId, frameName } from "../../protocols/wire/frame-ids.js";
import type { Pipe } from "../../transports/pipe.js";
import type { Conversation, MemorySharing } from "../../transports/transport.js";
import { encodeFrame, type Handshake } from "../handshake.js";
import type { LocalWorker } from "../local-worker.js";

/** For the side that has read a Hello. */
export async function inviteToMemory(
  here: LocalWorker,
  handshake: Handshake,
  signal: AbortSignal,
): Promise<void> {
  const memory = sharingFor(here, handshake);
  if (memory) goOn(handshake, await memory.invite(handshake.pipe, conversation(handshake, signal)));
}

/** For the side that has sent one. Gives the frame that answers it. */
export async function readAfterMemory(
  here: LocalWorker,
  handshake: Handshake,
  signal: AbortSignal,
): Promise<{ id: number; frame: Reader }> {
  const first = await handshake.readFrame(signal);
  const memory = sharingFor(here, handshake);
  if (!memory || first.id !== FrameId.Memory) return first;
  goOn(
    handshake,
    await memory.answer(handshake.pipe, conversation(handshake, signal), first.frame),
  );
  return handshake.readFrame(signal);
}

function sharingFor({ local }: LocalWorker, { pipe }: Handshake): MemorySharing | undefined {
  return pipe.transport === "ipc" && pipe.device === "socket" ? local?.memory : undefined;
}

function conversation(handshake: Handshake, signal: AbortSignal): Conversation {
  return {
    send: (message) => handshake.write(encodeFrame(FrameId.Memory, (out) => out.raw(message))),
    async receive() {
      const { id, frame } = await handshake.readFrame(signal);
      if (id !== FrameId.Memory) throw malformed(`a ${frameName(id)} frame in place of Memory`);
      return frame;
    },
  };
}

function goOn(handshake: Handshake, outcome: Pipe | string): void {
  if (typeof outcome === "string") handshake.reasons.push(`shared memory: not usable, ${outcome}`);
  else {
    handshake.reasons.push("shared memory: as fast as shm, and the socket only wakes the peer");
    handshake.moveTo(outcome);
  }
}
