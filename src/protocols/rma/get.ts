import { bufferLost, copy, isList, lengthOf, type Buffers } from "../../base/bytes.js";
import type { UcxError } from "../../base/errors.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import { Channel } from "../peer/channels.js";
import { Need } from "../peer/ledger.js";
import type { Obstacle } from "../peer/outbox.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { Send } from "../peer/send.js";
import { Assembly } from "../transfer/assembly.js";
import { deliverInto } from "../transfer/delivery.js";
import { LOAN_STEP_BYTES } from "../transfer/loans.js";
import { PayloadSend } from "../transfer/payload-send.js";
import { writePiece, type Download } from "../transfer/pieces.js";
import { FrameId } from "../wire/frame-ids.js";
import { HOST_MEMORY } from "../wire/rkey.js";
import type { Region } from "./regions.js";
import type { RemoteRegion, Replies } from "./remote-region.js";

export class Get extends Send<Uint8Array> implements Download {
  readonly assembly: Assembly;
  private delivering = false;

  constructor(
    private readonly remote: RemoteRegion,
    private readonly offset: number,
    length: number,
    private readonly into: Buffers | undefined,
  ) {
    super(remote.peer, Channel.Rma);
    this.assembly = new Assembly(length, true);
    if (into && !isList(into)) this.assembly.moveTo(into);
  }

  onPiece(): void {
    const { assembly, into } = this;
    if (assembly.targetIsLost) this.reject(bufferLost("into"));
    if (!assembly.complete || this.delivering) return;
    const data = this.settled ? new Uint8Array() : assembly.handOver();
    this.delivering = true;
    const finish = (): void => {
      if (this.requestId !== 0) this.remote.replies.receive();
      if (into && lengthOf(into) < assembly.length) this.reject(bufferLost("into"));
      this.finishAnswered(data);
    };
    if (isList(into)) deliverInto(into, data, this.peer.host.scheduler.ready, this, finish);
    else finish();
  }

  override fail(error: UcxError): void {
    this.assembly.discard();
    super.fail(error);
  }

  describe(): PendingOperation {
    return { operation: "get", waitingFor: "the peer's reply", bytes: this.assembly.length };
  }

  protected step(lane: Lane): boolean {
    const { assembly, remote, offset, peer } = this;
    if (assembly.complete || this.copyDirectly()) {
      this.onPiece();
      return assembly.complete;
    }
    // The loan was recalled if some has been copied; the owner will then refuse the request.
    assembly.restart();
    remote.replies.expect();
    const out = lane
      .begin(FrameId.GetRequest, 36)
      .u64(remote.addressOf(offset))
      .u64(assembly.length);
    out.u64(peer.profile.remoteId).u64(this.awaitAnswer(lane, Need.Completion)).u32(HOST_MEMORY);
    return true;
  }

  protected override bytesMoved(): number {
    return this.assembly.received;
  }

  protected override onAbort(): void {
    this.assembly.discard();
    super.onAbort();
  }

  private copyDirectly(): boolean {
    const { assembly, offset, remote } = this;
    const length = Math.min(assembly.length - assembly.received, LOAN_STEP_BYTES);
    const target = remote.mayBeLent ? assembly.space(length) : undefined;
    const loan = remote.enter(offset + assembly.length, "read");
    if (!loan) return false;
    const start = offset + assembly.received;
    if (target) copy(target, 0, loan.bytes, start, start + length);
    loan.leave();
    assembly.filled(length);
    return true;
  }
}

/**
 * Keeps later accesses back until earlier gets are answered. All others take effect as they arrive,
 * and so in order; but a target reads the memory for a get only as it finds room to reply.
 */
export class Fence extends Send {
  constructor(
    peer: Peer,
    private readonly replies: Replies,
  ) {
    super(peer, Channel.Rma);
  }

  override obstacle(): Obstacle | undefined {
    return this.replies.due ? "earlier operations" : undefined;
  }

  describe(): PendingOperation {
    return { operation: "fence", waitingFor: "earlier operations" };
  }

  protected step(): boolean {
    this.finish(undefined);
    return true;
  }
}

export class GetReply extends PayloadSend {
  constructor(
    peer: Peer,
    private readonly region: Region,
    bytes: Uint8Array,
    private readonly initiatorRequest: U64,
  ) {
    super(peer, Channel.Reply, bytes);
  }

  describe(): PendingOperation {
    return { operation: "reply to a get", waitingFor: "its turn", bytes: this.payload.length };
  }

  protected step(lane: Lane): boolean {
    this.region.assertMapped();
    writePiece(this.peer, lane, FrameId.GetReply, this.initiatorRequest, this.payload);
    return this.finishIfWritten();
  }

  protected override hasDataLeft(): false {
    return false;
  }
}
