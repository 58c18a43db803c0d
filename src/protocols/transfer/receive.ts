import { bufferLost, isList, lengthOf, prefixOf, type Buffers } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { Operation } from "../../base/operation.js";
import type { Peer } from "../peer/peer.js";
import { deliverInto } from "./delivery.js";

/** A message that is still to be completed. */
interface Awaited {
  drop(): void;
  /** Ends the sender's direct access to the receive's buffer, if it has any. */
  recallBuffer(): Promise<void> | undefined;
}

/** The program's wish for the bytes of one message. */
export abstract class Receive<R> extends Operation<R> {
  /** The message that it has been given, while that is incomplete. */
  private awaited: Awaited | undefined = undefined;
  private readonly room: number;

  constructor(private readonly into: Buffers | undefined) {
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

  /** Rejects, and gives false, if the caller's buffer is too short. */
  accepts(length: number, from: Peer): boolean {
    const { room } = this;
    if (length <= room) return true;
    const message = `${from.name}: a message of ${length} bytes does not fit into ${room}`;
    this.reject(new UcxError("UCS_ERR_MESSAGE_TRUNCATED", message, { length }));
    return false;
  }

  /** An abort from now on drops this message. */
  awaitRest(message: Awaited | undefined): void {
    this.awaited = message;
  }

  /** `data` is in `target`, if there is one. */
  complete(data: Uint8Array, from: Peer): void {
    if (isList(this.into)) this.completeByCopy(data, from);
    else this.resolve(this.present(data, from));
  }

  /** `data` is memory of our own, and has yet to be copied to the caller's. */
  completeByCopy(data: Uint8Array, from: Peer): void {
    const { into = [] } = this;
    const result = isList(into) ? data : prefixOf(into, data.length);
    deliverInto(isList(into) ? into : [into], data, from.host.scheduler.ready, this, () =>
      this.isIntact ? this.resolve(this.present(result, from)) : this.reject(bufferLost("into")),
    );
  }

  /** Its message will never come, because the sender has aborted it. */
  onWithdrawn(reason: UcxError): void {
    this.reject(reason);
  }

  protected override reclaimBuffer(): Promise<void> | undefined {
    return this.awaited?.recallBuffer();
  }

  protected override onAbort(): void {
    this.awaited?.drop();
  }

  protected abstract present(data: Uint8Array, from: Peer): R;
}

/** A receive whose result is made by a function. */
export class PlainReceive<R> extends Receive<R> {
  constructor(
    into: Buffers | undefined,
    protected readonly present: (data: Uint8Array, from: Peer) => R,
  ) {
    super(into);
  }
}
