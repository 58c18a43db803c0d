import { UcxError } from "../../base/errors.js";
import type { PendingOperation } from "./pending.js";

/** Whether something that the program has sent to one peer may not have arrived, and who knows. */
export class Loss {
  private cause: UcxError | undefined = undefined;
  private firstDrop: PendingOperation | undefined = undefined;
  private drops = 0;
  private unheardDrops = 0;
  private told = false;

  /** Undefined while nothing is lost. */
  get error(): UcxError | undefined {
    return this.cause;
  }

  /** Whether the program has been given the failure, or waits to be. */
  get reported(): boolean {
    return this.told;
  }

  /** The endpoint has ended with this error, and before it could finish or confirm what was sent. */
  noteFailure(error: UcxError): void {
    this.cause = error;
  }

  /** The end has failed this send. With `heard`, the program was waiting for its promise. */
  noteDrop(send: PendingOperation, heard: boolean): void {
    this.firstDrop ??= send;
    this.drops++;
    if (!heard) this.unheardDrops++;
  }

  noteReported(): void {
    this.told = true;
  }

  /** Call once, after every drop. Gives the error if neither `closed` nor a send's promise shows it. */
  conclude(peer: string, endError: UcxError | undefined): UcxError | undefined {
    const { firstDrop, drops, unheardDrops } = this;
    // A rejected send tells of a failure, but of a clean end only for itself.
    if (endError ? unheardDrops < drops : drops > 0 && unheardDrops === 0) this.told = true;
    if (!firstDrop) return undefined;
    this.cause ??= endError;
    if (endError) return undefined;
    const { operation, bytes, tag, waitingFor } = firstDrop;
    const size = bytes === undefined ? "" : ` of ${bytes} bytes`;
    const send = `${operation}${size}${tag === undefined ? "" : ` with tag ${tag}`}`;
    const what = drops === 1 ? `one ${send}` : `${drops} sends, the first one ${send}`;
    const message = `${peer}: the peer's close dropped ${what}, which was waiting for ${waitingFor}`;
    this.cause = new UcxError("UCS_ERR_CANCELED", message);
    return unheardDrops > 0 ? this.cause : undefined;
  }
}
