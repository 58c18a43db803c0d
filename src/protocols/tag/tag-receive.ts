import { bufferLost, copyOut, type Buffers } from "../../base/bytes.js";
import type { UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { toBigInt, type U64 } from "../../base/u64.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import type { Queued } from "../transfer/message-queue.js";
import { Receive } from "../transfer/receive.js";
import type { Matcher } from "./matcher.js";
import type { Posted, PostedTable, TagPresenter } from "./posted.js";

/** One `tagRecv` that could not be served on the spot. */
export class TagReceive<R> extends Receive<R> implements Posted {
  readonly previous: Posted | undefined = undefined;
  readonly next: Posted | undefined = undefined;
  private table: PostedTable | undefined = undefined;
  private matchedTag: U64;

  constructor(
    private readonly matcher: Matcher,
    readonly from: Peer | undefined,
    readonly order: number,
    readonly key: U64,
    readonly mask: bigint | undefined,
    into: Buffers | undefined,
    mayAbort: boolean,
    private readonly presenter: TagPresenter<R>,
  ) {
    super(into, mayAbort);
    this.matchedTag = key;
  }

  post(table: PostedTable): void {
    (this.table = table).add(this);
  }

  /** Stops waiting, as it gets a message with this tag. Gives false if its buffer has gone. */
  takeTag(tag: U64): boolean {
    if (!this.isIntact) return false;
    this.withdraw();
    this.matchedTag = tag;
    return true;
  }

  takeFrame(tag: U64, frame: Reader, from: Peer): boolean {
    if (!this.takeTag(tag)) return false;
    if (!this.accepts(frame.remaining, from)) return true;
    this.complete(copyOut(frame.bytes, frame.view, frame.position, frame.end, this.target), from);
    return true;
  }

  offer(message: Queued): void {
    if (this.takeTag(message.key)) this.matcher.give(message, this);
    else {
      this.abort(bufferLost("into"));
      this.matcher.ownerOf(message)?.offer(message, false);
    }
  }

  onEnd(reason: UcxError): void {
    // A teardown takes several turns, during which this receive may have been matched.
    if (this.table) this.abort(reason);
  }

  describe(): PendingOperation {
    return { operation: "tagRecv", waitingFor: "a matching message", tag: toBigInt(this.key) };
  }

  protected override onAbort(): void {
    this.withdraw();
  }

  protected present(data: Uint8Array, from: Peer): R {
    return this.presenter.present(this.matchedTag, data, from);
  }

  private withdraw(): void {
    this.table?.remove(this);
    this.table = undefined;
  }
}
