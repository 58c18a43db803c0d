import { copyOf } from "../../base/bytes.js";
import { malformed } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { Backlog } from "../peer/flow.js";
import type { Peer } from "../peer/peer.js";
import { Need, type Pending, type PendingOperation, type Tracking } from "../peer/pending.js";
import type { Arrival } from "./arrival.js";

/** Fragments that came, on another lane, before the first frame of their message. */
class EarlyFragments implements Pending {
  readonly sequence = 0;
  tracking: Tracking | undefined = undefined;
  readonly fragments: { readonly offset: number; readonly bytes: Uint8Array }[] = [];
  private bytes = 0;

  constructor(
    readonly peer: Peer,
    private readonly backlog: Backlog,
    private readonly forget: () => void,
  ) {
    peer.track(this, Need.Nothing);
  }

  add(offset: number, bytes: Uint8Array): void {
    this.fragments.push({ offset, bytes });
    this.bytes += bytes.length;
    this.backlog.hold(bytes.length, 1);
  }

  fail(): void {
    this.forget();
    this.peer.untrack(this);
    this.backlog.release(this.bytes, this.fragments.length);
  }

  describe(): PendingOperation {
    return { operation: "incoming message", waitingFor: "its first fragment", bytes: this.bytes };
  }
}

/** Eager messages whose fragments are still arriving, by the id that ties those together. */
export class Fragments {
  private readonly arrivals = new Map<number, Arrival>();
  private readonly early = new Map<number, EarlyFragments>();

  get size(): number {
    return this.arrivals.size + this.early.size;
  }

  /** Takes the data of a message's first frame, which is the rest of `frame`. */
  begin(key: number, arrival: Arrival, frame: Reader): void {
    if (frame.remaining < arrival.length) {
      arrival.fragmentKey = key;
      this.arrivals.set(key, arrival);
    }
    arrival.watch();
    arrival.addFragment(0, frame.bytes, frame.position, frame.end);
    const early = this.early.size > 0 ? this.early.get(key) : undefined;
    if (!early || arrival.fragmentKey === undefined || !early.peer.speaksFor(arrival.peer)) return;
    early.fail();
    for (const { offset, bytes } of early.fragments)
      arrival.addFragment(offset, bytes, 0, bytes.length);
  }

  /** Refuses a first frame before it can be matched to a receive. */
  checkFirst(key: number, total: number, frame: Reader): void {
    if (frame.remaining > total)
      throw malformed(`a first fragment of ${frame.remaining} bytes in a message of ${total}`);
    if (this.arrivals.has(key)) throw malformed("two unfinished messages have the same id");
  }

  /** Takes the rest of `frame` as a later fragment. */
  add(source: Peer, backlog: Backlog, key: number, offset: number, frame: Reader): void {
    const arrival = this.arrivals.get(key);
    if (arrival && source.speaksFor(arrival.peer)) {
      arrival.addFragment(offset, frame.bytes, frame.position, frame.end);
      return;
    }
    const early =
      this.early.get(key) ?? new EarlyFragments(source, backlog, () => this.early.delete(key));
    if (!source.speaksFor(early.peer)) throw malformed("a fragment of another peer's message");
    this.early.set(key, early);
    early.add(offset, copyOf(frame.bytes, frame.position, frame.end));
  }

  /** Whether a message from `peer` is half-way. */
  awaits(peer: Peer): boolean {
    return [...this.arrivals.values(), ...this.early.values()].some((entry) => entry.peer === peer);
  }

  delete(key: number): void {
    this.arrivals.delete(key);
  }
}
