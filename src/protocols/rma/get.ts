import { copy, scatter, viewOf, type Buffers } from "../../base/bytes.js";
import type { UcxError } from "../../base/errors.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { FrameHandlers } from "../dispatch.js";
import { FrameId } from "../frame-ids.js";
import { Channel } from "../peer/flow.js";
import { Send } from "../peer/outbox.js";
import type { Peer } from "../peer/peer.js";
import { Need, type PendingOperation } from "../peer/pending.js";
import { Assembly } from "../transfer/assembly.js";
import { PayloadSend } from "../transfer/payload-send.js";
import { writePiece, type Download } from "../transfer/pieces.js";
import { LOAN_STEP_BYTES } from "../transfer/rendezvous.js";
import type { Region } from "./regions.js";
import { HOST_MEMORY } from "./rkey.js";
import type { RemoteWindow } from "./window.js";

export class Get extends Send<Uint8Array> implements Download {
  readonly assembly: Assembly;

  constructor(
    private readonly window: RemoteWindow,
    private readonly offset: number,
    length: number,
    private readonly into: Buffers | undefined,
  ) {
    super(window.peer, Channel.Rma);
    this.assembly = new Assembly(length, true);
    if (into instanceof Uint8Array) this.assembly.moveTo(into);
  }

  step(lane: Lane): boolean {
    const { assembly, window, offset, peer } = this;
    if (assembly.complete || this.copyDirectly()) {
      this.onPiece();
      return assembly.complete;
    }
    // The loan was recalled if some has been copied; the owner will then refuse the request.
    assembly.received = 0;
    peer.rmaReplies++;
    const out = lane
      .begin(FrameId.GetRequest, 36)
      .u64(window.addressOf(offset))
      .u64(assembly.length);
    out.u64(peer.remoteId).u64(this.awaitAnswer(Need.Completion)).u32(HOST_MEMORY);
    return true;
  }

  onPiece(): void {
    const { assembly, into, peer } = this;
    if (!assembly.complete) return;
    const data = this.settled ? new Uint8Array() : assembly.data;
    if (into && !(into instanceof Uint8Array)) scatter(data, into);
    if (this.requestId !== 0) peer.rmaReplies--;
    this.finish(data);
    peer.outbox.pump(); // A fence may be waiting.
  }

  override abort(reason: unknown): void {
    this.assembly.discard();
    super.abort(reason);
  }

  override fail(error: UcxError): void {
    this.assembly.discard();
    super.fail(error);
  }

  describe(): PendingOperation {
    return { operation: "get", waitingFor: "the peer's reply", bytes: this.assembly.length };
  }

  private copyDirectly(): boolean {
    const { assembly, offset } = this;
    const length = Math.min(assembly.length - assembly.received, LOAN_STEP_BYTES);
    const target = this.peer.loans && assembly.space(length);
    const loan = this.window.enter(offset + assembly.length, "read");
    if (!loan) return false;
    const start = offset + assembly.received;
    if (target) copy(target, 0, loan.bytes, start, start + length);
    loan.leave();
    assembly.received += length;
    this.peer.context.scheduler.overdue(length);
    return true;
  }
}

/**
 * Keeps later accesses back until earlier gets are answered. All others take effect as they arrive,
 * and so in order; but a target reads the memory for a get only as it finds room to reply.
 */
export class Fence extends Send {
  override canStart(): boolean {
    return this.peer.rmaReplies === 0;
  }

  step(): boolean {
    this.finish(undefined);
    return true;
  }

  describe(): PendingOperation {
    return { operation: "fence", waitingFor: "earlier operations" };
  }
}

class GetReply extends PayloadSend {
  constructor(
    peer: Peer,
    private readonly region: Region,
    bytes: Uint8Array,
    private readonly initiatorRequest: U64,
  ) {
    super(peer, Channel.Rma, bytes);
  }

  step(lane: Lane): boolean {
    this.region.assertMapped();
    this.peer.flusher.answered = true;
    writePiece(this.peer, lane, FrameId.GetReply, this.initiatorRequest, this.payload);
    return this.finishIfWritten();
  }

  describe(): PendingOperation {
    return { operation: "reply to a get", waitingFor: "its turn", bytes: this.payload.length };
  }
}

export const getFrames: FrameHandlers = {
  [FrameId.GetRequest](source, frame, lane) {
    const address = frame.u64();
    const length = frame.size();
    const peer = source.addressee(frame.u64());
    const request = frame.u64();
    const region = source.context.regions.authorize(lane, address, length, "read");
    const start = Number(address) - region.address;
    peer?.outbox.enqueueTransfer(
      new GetReply(peer, region, viewOf(region.bytes, start, start + length), request),
    );
  },
};
