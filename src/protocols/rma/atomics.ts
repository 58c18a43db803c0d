import { malformed } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { hex } from "../../base/text.js";
import type { Writer } from "../../base/writer.js";
import type { Lane } from "../../transports/lane.js";
import { Channel } from "../peer/channels.js";
import { Need } from "../peer/ledger.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { Send } from "../peer/send.js";
import { ATOMIC_OPS, FrameId } from "../wire/frame-ids.js";
import { sendCompletion } from "./put.js";
import { accessError, type RegionTable } from "./regions.js";
import type { RemoteRegion } from "./remote-region.js";

/** An atomic operation. `"cswap"` stores its value if the word equals `compare`. */
export type AtomicOp = "add" | "and" | "or" | "xor" | "swap" | "cswap";

/** A 32-bit word is a number, and a 64-bit word a bigint. */
export type Word = number | bigint;

export interface AtomicAccess {
  readonly op: AtomicOp;
  readonly value: Word;
  readonly compare: Word;
}

const HEADER_BYTES = 26;

function sizeOf(word: Word): 4 | 8 {
  return typeof word === "number" ? 4 : 8;
}

function readWord(frame: Reader, size: number): Word {
  return size === 4 ? frame.u32() : frame.bigint();
}

function writeWord(out: Writer, word: Word): void {
  if (typeof word === "number") out.u32(word);
  else out.u64(word);
}

function isAligned(bytes: Uint8Array, offset: number, size: number): boolean {
  return (bytes.byteOffset + offset) % size === 0;
}

/** Goes through `Atomics`, so that it is atomic against other threads too. Gives the old value. */
function apply(bytes: Uint8Array, offset: number, { op, value, compare }: AtomicAccess): Word {
  const at = bytes.byteOffset + offset;
  const method = op === "swap" ? "exchange" : op;
  if (typeof value === "number") {
    const word = new Uint32Array(bytes.buffer, at, 1);
    return method === "cswap"
      ? Atomics.compareExchange(word, 0, Number(compare), value)
      : Atomics[method](word, 0, value);
  }
  const word = new BigUint64Array(bytes.buffer, at, 1);
  return method === "cswap"
    ? Atomics.compareExchange(word, 0, BigInt(compare), value)
    : Atomics[method](word, 0, value);
}

export class Atomic extends Send<Word | undefined> {
  constructor(
    private readonly remote: RemoteRegion,
    private readonly offset: number,
    private readonly access: AtomicAccess,
    private readonly fetch: boolean,
  ) {
    super(remote.peer, Channel.Rma);
  }

  onReply(frame: Reader): void {
    const old = readWord(frame, sizeOf(this.access.value));
    this.remote.replies.receive();
    this.finishAnswered(this.fetch ? old : undefined);
  }

  describe(): PendingOperation {
    return { operation: `atomic ${this.access.op}`, waitingFor: "the peer's reply" };
  }

  protected step(lane: Lane): boolean {
    if (!this.applyDirectly()) this.emulate(lane);
    return true;
  }

  protected override hasDataLeft(): boolean {
    return !this.started;
  }

  private applyDirectly(): boolean {
    const { remote, offset, access } = this;
    const size = sizeOf(access.value);
    const loan = remote.enter(offset + size, "write");
    if (!loan) return false;
    const old = isAligned(loan.bytes, offset, size) ? apply(loan.bytes, offset, access) : undefined;
    loan.leave();
    if (old === undefined) return false;
    remote.reportWrite(loan);
    this.finish(this.fetch ? old : undefined);
    return true;
  }

  private emulate(lane: Lane): void {
    const { peer } = this;
    const { op, value, compare } = this.access;
    const size = sizeOf(value);
    // Native aborts on a swap that asks for no reply.
    const replied = this.fetch || op === "swap" || op === "cswap";
    const out = lane.begin(
      FrameId.AtomicRequest,
      HEADER_BYTES + (op === "cswap" ? 2 * size : size),
    );
    out.u64(this.remote.addressOf(this.offset)).u64(peer.profile.remoteId);
    out
      .u64(replied ? this.awaitAnswer(lane, Need.Completion) : 0)
      .u8(size)
      .u8(ATOMIC_OPS.indexOf(op));
    if (op === "cswap") writeWord(out, compare);
    writeWord(out, value);
    if (replied) this.remote.replies.expect();
    else {
      peer.ledger.expectCompletion();
      this.finish(undefined);
    }
  }
}

export function serveAtomic(regions: RegionTable, source: Peer, frame: Reader, lane: Lane): void {
  const address = frame.u64();
  const peer = source.addressee(frame.u64());
  const request = frame.u64();
  const size = frame.u8();
  const op = ATOMIC_OPS[frame.u8()];
  if (!op || (size !== 4 && size !== 8)) throw malformed("an atomic of unknown kind or size");
  const first = readWord(frame, size);
  const access = { op, compare: first, value: op === "cswap" ? readWord(frame, size) : first };
  const region = regions.authorize(lane, address, size, "write");
  const offset = Number(address) - region.address;
  if (!isAligned(region.bytes, offset, size))
    throw accessError(`${hex(address)} is not aligned to ${size} bytes`);
  const old = apply(region.bytes, offset, access);
  region.onWritten();
  if (request === 0) {
    sendCompletion(peer);
    return;
  }
  source.receipts.waive(lane);
  const replyLane = peer?.answerLane();
  if (!replyLane) return;
  writeWord(replyLane.begin(FrameId.AtomicReply, 8 + size).u64(request), old);
  replyLane.commitAnswer();
}
