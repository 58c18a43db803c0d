import { copyOf } from "../../base/bytes.js";
import { malformed } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { OBJECT_WEIGHT } from "../flow/flows.js";
import type { Backlog } from "../flow/backlog.js";
import { Need, type Entry } from "../peer/ledger.js";
import type { Peer } from "../peer/peer.js";
import type { Pending, PendingOperation } from "../peer/pending.js";

/** An eager message that has more fragments to come. */
export interface Fragmented {
  readonly peer: Peer;
  addFragment(offset: number, bytes: Uint8Array, start: number, end: number): void;
}

/** Fragments that came, on another lane, before the first frame of their message. */
class EarlyFragments implements Pending {
  readonly sequence = 0;
  readonly unsent = false;
  private readonly fragments: { readonly offset: number; readonly bytes: Uint8Array }[] = [];
  private readonly entry: Entry;
  private bytes = 0;

  constructor(
    readonly peer: Peer,
    private readonly backlog: Backlog,
    private readonly forget: () => void,
  ) {
    this.entry = peer.ledger.enter(this, Need.Nothing, undefined);
  }

  add(offset: number, bytes: Uint8Array): void {
    this.fragments.push({ offset, bytes });
    this.bytes += bytes.length;
    this.backlog.addOverhead(OBJECT_WEIGHT);
    this.backlog.add(bytes.length, 1);
  }

  giveTo(message: Fragmented): void {
    this.fail();
    for (const { offset, bytes } of this.fragments)
      message.addFragment(offset, bytes, 0, bytes.length);
  }

  fail(): void {
    this.forget();
    this.peer.ledger.strike(this.entry);
    this.backlog.addOverhead(-OBJECT_WEIGHT * this.fragments.length);
    this.backlog.remove(this.bytes, this.fragments.length);
  }

  describe(): PendingOperation {
    return { operation: "incoming message", waitingFor: "its first fragment", bytes: this.bytes };
  }
}

/** Eager messages whose fragments are still arriving, by the id that ties those together. */
export class Fragments {
  /** Mostly one message is open at a time. It stays out of the map, from which removal is slow. */
  private latest: Fragmented | undefined = undefined;
  private latestId = 0;
  private readonly messages = new Map<number, Fragmented>();
  private readonly early = new Map<number, EarlyFragments>();

  get size(): number {
    return this.all().length;
  }

  /** Refuses a first frame before it can be matched to a receive. */
  checkFirst(id: number, total: number, frame: Reader): void {
    if (frame.remaining > total)
      throw malformed(`a first fragment of ${frame.remaining} bytes in a message of ${total}`);
    if (this.find(id)) throw malformed("two unfinished messages have the same id");
  }

  open(id: number, message: Fragmented): void {
    if (this.latest) this.messages.set(this.latestId, this.latest);
    this.latest = message;
    this.latestId = id;
  }

  /** Gives an open message those of its fragments that have overtaken its first frame. */
  catchUp(id: number, message: Fragmented): void {
    const early = this.early.size > 0 ? this.early.get(id) : undefined;
    if (early?.peer.speaksFor(message.peer)) early.giveTo(message);
  }

  close(id: number): void {
    if (this.latest && id === this.latestId) this.latest = undefined;
    else this.messages.delete(id);
  }

  /** Takes the rest of `frame` as a later fragment. */
  add(source: Peer, backlog: Backlog, id: number, offset: number, frame: Reader): void {
    const message = this.find(id);
    if (message && source.speaksFor(message.peer)) {
      message.addFragment(offset, frame.bytes, frame.position, frame.end);
      return;
    }
    const early =
      this.early.get(id) ?? new EarlyFragments(source, backlog, () => this.early.delete(id));
    if (!source.speaksFor(early.peer)) throw malformed("a fragment of another peer's message");
    this.early.set(id, early);
    early.add(offset, copyOf(frame.bytes, frame.position, frame.end));
  }

  /** Whether a message from `peer` is half-way. */
  awaits(peer: Peer): boolean {
    return this.all().some((entry) => entry.peer === peer);
  }

  private find(id: number): Fragmented | undefined {
    return (id === this.latestId ? this.latest : undefined) ?? this.messages.get(id);
  }

  private all(): { readonly peer: Peer }[] {
    const { latest, messages, early } = this;
    return [...(latest ? [latest] : []), ...messages.values(), ...early.values()];
  }
}
