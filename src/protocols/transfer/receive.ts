import { bufferLost, isList, lengthOf, prefixOf, type Buffers } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { Operation } from "../../base/operation.js";
import type { Peer } from "../peer/peer.js";
import type { Assembly } from "./assembly.js";
import { deliverInto } from "./delivery.js";

/** A message, as its receive needs it. */
export interface Receivable {
  readonly peer: Peer;
  giveTo(receive: Receive<unknown>): void;
  /** Calls back once the receive's buffer is free, unless the receive has settled by then. */
  giveBack(done: () => void): void;
  /** Resolves when the sender no longer writes to the receive's buffer, if it does. */
  recallBuffer(): Promise<void> | undefined;
}

/** A call that receives one message. An aborted receive gives its message back. */
export abstract class Receive<R> extends Operation<R> {
  private message: Receivable | undefined = undefined;
  /** An abort has no more effect: the receive is giving its message back, or copying the whole of it. */
  private pastAbort = false;
  private readonly room: number;

  constructor(
    private readonly into: Buffers | undefined,
    /** Whether the call has a signal. */
    readonly mayAbort: boolean,
  ) {
    super();
    this.room = into === undefined ? Infinity : lengthOf(into);
  }

  /** Whether the caller's buffer is still as long as it was. */
  get isIntact(): boolean {
    return this.into === undefined || lengthOf(this.into) >= this.room;
  }

  /** The caller's buffer, if the message can go straight into it. */
  get target(): Uint8Array | undefined {
    return isList(this.into) ? undefined : this.into;
  }

  fits(length: number): boolean {
    return length <= this.room;
  }

  /** Rejects, and gives false, if the caller's buffer is too short. */
  accepts(length: number, from: Peer): boolean {
    const { room } = this;
    if (this.fits(length)) return true;
    const message = `${from.name}: a message of ${length} bytes does not fit into ${room}`;
    this.reject(new UcxError("UCS_ERR_MESSAGE_TRUNCATED", message, { length }));
    return false;
  }

  /** The receive has been given this message, which may be incomplete. */
  awaitRest(message: Receivable): void {
    this.message = message;
  }

  /** `data` is in `target`, if there is one. */
  complete(data: Uint8Array, from: Peer): void {
    if (isList(this.into)) this.completeByCopy(data, from);
    else this.resolve(this.present(data, from));
  }

  completeWith(assembly: Assembly, from: Peer): void {
    if (this.target && !assembly.isInTarget) this.completeByCopy(assembly.handOver(), from);
    else this.complete(assembly.handOver(), from);
  }

  override abort(reason: unknown): void {
    if (this.settled || this.pastAbort) return;
    this.pastAbort = true;
    if (this.message) this.message.giveBack(() => super.abort(reason));
    else super.abort(reason);
  }

  protected override reclaimBuffer(): Promise<void> | undefined {
    return this.message?.recallBuffer();
  }

  protected abstract present(data: Uint8Array, from: Peer): R;

  /** `data` is memory of our own, and has yet to be copied to the caller's. */
  private completeByCopy(data: Uint8Array, from: Peer): void {
    const { into = [] } = this;
    this.pastAbort = true;
    const result = isList(into) ? data : prefixOf(into, data.length);
    deliverInto(isList(into) ? into : [into], data, from.host.scheduler.ready, this, () =>
      this.isIntact ? this.resolve(this.present(result, from)) : this.reject(bufferLost("into")),
    );
  }
}

/** A receive whose result is made by a function. */
export class PlainReceive<R> extends Receive<R> {
  constructor(
    into: Buffers | undefined,
    private readonly abortSignal: AbortSignal | undefined,
    protected readonly present: (data: Uint8Array, from: Peer) => R,
  ) {
    super(into, abortSignal !== undefined);
  }

  start(message: Pick<Receivable, "peer" | "giveTo">): Promise<R> {
    message.giveTo(this);
    return this.promise(message.peer.host, this.abortSignal);
  }
}
