import { isList, lengthOf, scatter, type Buffers } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { Operation } from "../../base/operation.js";
import type { Peer } from "../peer/peer.js";

/** The program's wish for the bytes of one message. */
export abstract class Receive<R> extends Operation<R> {
  /** The message that it has been given, while that is incomplete. */
  private awaited: { drop(): void } | undefined = undefined;

  constructor(private readonly into: Buffers | undefined) {
    super();
  }

  /** The caller's buffer, if the message can go straight into it. */
  get target(): Uint8Array | undefined {
    return isList(this.into) ? undefined : this.into;
  }

  /** Rejects, and gives false, if the caller's buffer is too short. */
  accepts(length: number, from: Peer): boolean {
    const room = this.into ? lengthOf(this.into) : Infinity;
    if (length <= room) return true;
    const message = `${from.name}: a message of ${length} bytes does not fit into ${room}`;
    this.reject(new UcxError("UCS_ERR_MESSAGE_TRUNCATED", message, { length }));
    return false;
  }

  /** An abort from now on drops this message. */
  awaitRest(message: { drop(): void }): void {
    this.awaited = message;
  }

  complete(data: Uint8Array, from: Peer): void {
    const { into } = this;
    if (isList(into)) scatter(data, into);
    this.resolve(this.present(data, from));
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
