import { copy } from "../../base/bytes.js";
import { malformed, UcxError } from "../../base/errors.js";
import { receiveAnnouncedAm } from "../am/am-frames.js";
import type { FrameHandlers } from "../dispatch.js";
import { FrameId } from "../frame-ids.js";
import { receiveAnnouncedTag } from "../tag/tag-frames.js";
import { Arrival } from "./arrival.js";
import type { Loan } from "./loans.js";
import { finishRendezvous, LOAN_STEP_BYTES, MessageSend, Opcode } from "./rendezvous.js";

/**
 * Copies a message out of the sender's shared buffer. If the sender takes that back, it sends the
 * whole message in pieces, so nothing counts as received until the end.
 */
async function copyFromLoan(arrival: Arrival, loan: Loan): Promise<void> {
  const { peer, assembly, length } = arrival;
  const { scheduler } = peer.context;
  for (let start = 0; start < length; start += LOAN_STEP_BYTES) {
    if (start > 0 && scheduler.overdue(LOAN_STEP_BYTES)) await scheduler.nextTurn();
    const target = assembly.received === 0 ? assembly.space(length) : undefined;
    if (!target) break;
    if (!loan.enter()) return;
    copy(target, start, loan.bytes, start, Math.min(length, start + LOAN_STEP_BYTES));
    loan.leave();
  }
  if (assembly.received > 0) return;
  finishRendezvous(peer, arrival.senderRequest, 0, length);
  assembly.received = length;
  arrival.onPiece();
}

export const rendezvousFrames: FrameHandlers = {
  [FrameId.RendezvousAnnounce](source, frame) {
    const identity = frame.skip(8);
    const peer = source.addressee(frame.u64());
    const senderRequest = frame.u64();
    frame.skip(8); // The sender's address, which tcp cannot read from.
    const length = frame.size();
    const opcode = frame.u8();
    if (opcode !== Opcode.Tag && opcode !== Opcode.Am) {
      throw new UcxError("UCS_ERR_UNSUPPORTED", `a rendezvous of unknown kind ${opcode}`);
    }
    if (!peer) return;
    if (opcode === Opcode.Tag)
      receiveAnnouncedTag(peer, frame.u64At(identity), length, senderRequest);
    else receiveAnnouncedAm(peer, frame, identity, length, senderRequest);
  },

  [FrameId.RendezvousReady](source, frame) {
    const send = source.context.requests.find(frame.u64(), source, MessageSend);
    const target = { requestId: frame.u64(), address: frame.u64() };
    const size = frame.size();
    const offset = frame.size();
    send?.onReady(target, offset, size);
  },

  [FrameId.RendezvousDone](source, frame) {
    const send = source.context.requests.find(frame.u64(), source, MessageSend);
    const status = frame.i8();
    send?.onDone(status);
  },

  [FrameId.RendezvousWritten](source, frame) {
    const id = frame.u64();
    const arrival = source.context.requests.find(id, source, Arrival);
    // A put is complete when its bytes are there.
    if (!arrival || arrival.putAddress) return;
    if (!source.loans?.lent.has(id))
      throw malformed("a message is said to be written, but has no buffer for that");
    arrival.assembly.received = arrival.length;
    arrival.onPiece();
  },

  [FrameId.RendezvousLoan](source, frame) {
    const arrival = source.context.requests.find(frame.u64(), source, Arrival);
    const loan = arrival && source.loans?.find(arrival.senderRequest);
    if (arrival && loan) copyFromLoan(arrival, loan).catch((error: unknown) => source.fail(error));
  },
};
