// The two ends of a stream, of arguments or of results.

import { withContext } from "../base/errors.js";
import { Queue } from "../base/queue.js";
import type { Decoded } from "../protocols/objects/decode.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { CallKind } from "../protocols/wire/frame-ids.js";
import { sendMessage, type Shipment } from "./framing.js";
import { Gate } from "./gate.js";
import { packFor, unpack, weightOf } from "./parcels.js";
import type { Source } from "./source.js";
import type { Tally, Window } from "./window.js";

/** Where one task sleeps until something has changed. */
class Bell {
  private wake: (() => void) | undefined = undefined;

  get isAwaited(): boolean {
    return this.wake !== undefined;
  }

  wait(): Promise<void> {
    return new Promise((resolve) => (this.wake = resolve));
  }

  ring(): void {
    this.wake?.();
    this.wake = undefined;
  }
}

/** Keeps a stream's items, still encoded, until the program asks for them. */
export class ItemReader {
  private items = new Queue<Parcel>();
  private source: { readonly peer: Peer; readonly window: Window } | undefined = undefined;
  private ending: { readonly failed: boolean; readonly reason: unknown } | undefined = undefined;
  private readonly bell = new Bell();
  private inHand = 0;
  /** The failure at its end, until the program has been told. */
  private unheard: unknown = undefined;

  /** `working` counts the item that the program has, until it asks for the next. */
  constructor(private readonly working?: Tally) {}

  /** Whether the program waits for the next item. */
  get isAwaited(): boolean {
    return this.bell.isAwaited;
  }

  attach(peer: Peer, window: Window): void {
    this.source = { peer, window };
  }

  add(item: Parcel): void {
    if (this.ending) return;
    this.source?.window.arrive(weightOf(item.length));
    this.items.push(item);
    this.bell.ring();
  }

  /** No more will come. What has come is still read first. */
  end(failed: boolean, reason?: unknown): void {
    if (failed && !this.ending) this.unheard ??= reason;
    this.ending ??= { failed, reason };
    this.source?.window.close();
    this.bell.ring();
  }

  /** As `end`, but what is unread is dropped, so a stream that was whole fails too. */
  cut(failed: boolean, reason?: unknown): void {
    if (this.items.length > 0) this.ending = undefined;
    this.items = new Queue();
    this.setInHand(0);
    this.end(failed, reason);
  }

  /** Gives, once, a failure that had arrived and that the program has not read up to. */
  takeUnheard(): unknown {
    const { unheard } = this;
    this.unheard = undefined;
    return unheard;
  }

  async *read(): AsyncGenerator<unknown, void, undefined> {
    for (;;) {
      const { source, ending } = this;
      const item = this.items.shift();
      if (item && source) {
        const { scheduler } = source.peer.host;
        source.window.consume(weightOf(item.length));
        yield this.decode(source.peer, item);
        this.setInHand(0);
        if (scheduler.overdue(item.document.length)) await scheduler.nextTurn();
      } else if (!ending) {
        const news = this.bell.wait();
        source?.window.refill();
        await news;
      } else if (ending.failed) {
        if (this.unheard === ending.reason) this.unheard = undefined;
        throw ending.reason;
      } else return;
    }
  }

  private decode(peer: Peer, item: Parcel): unknown {
    const { value, weight } = decodeFrom(peer, item);
    this.setInHand(weight);
    return value;
  }

  private setInHand(weight: number): void {
    this.working?.add(weight - this.inHand);
    this.inHand = weight;
  }
}

export function decodeFrom(peer: Peer, parcel: Parcel): Decoded {
  try {
    return unpack(peer, parcel);
  } catch (error) {
    throw withContext(peer.name, error);
  }
}

/** Where a stream's items go. */
export interface Outlet {
  readonly peer: Peer;
  /** Counts an item that waits for the lane. */
  readonly tally: Tally;
  readonly kind: CallKind;
  readonly id: number;
  readonly wholeErrors: boolean;
}

/** Takes items from the program only as the other side has room for them. */
export class ItemWriter {
  private shipment: Shipment | undefined = undefined;
  private stopped = false;
  private readonly bell = new Bell();

  constructor(
    private readonly source: Source,
    private readonly outlet: Outlet,
    private credit: number,
  ) {}

  grant(weight: number): void {
    this.credit += weight;
    this.bell.ring();
  }

  /** Resolves, once the source has let go, with whether all of it was sent. */
  async write(): Promise<boolean> {
    const { source } = this;
    const gate = Gate.of(this.outlet.peer.host.scheduler);
    try {
      for (;;) {
        while (this.credit <= 0 && !this.stopped) await this.bell.wait();
        const turn = this.stopped ? undefined : gate.enter(this);
        if (turn) await turn;
        const next = this.stopped ? undefined : await source.next();
        if (!next || next.done || this.stopped) return !this.stopped;
        const pause = this.send(next.value);
        if (pause) await pause;
      }
    } finally {
      await source.release();
    }
  }

  /** A source that waits for an event is told at once, and not after its next item. */
  stop(): void {
    this.stopped = true;
    this.shipment?.withdraw();
    this.bell.ring();
    void this.source.release();
  }

  private send(value: unknown): Promise<void> | undefined {
    const { peer, tally, kind, id, wholeErrors } = this.outlet;
    const { scheduler } = peer.host;
    const item = packFor(peer, value, wholeErrors);
    const { length } = item;
    this.credit -= weightOf(length);
    this.shipment = sendMessage(peer, kind, id, item);
    if (!this.shipment) return scheduler.overdue(length) ? scheduler.nextTurn() : undefined;
    tally.add(length);
    // A peer that is lost stops the writer, and says why in its own way.
    const onFailure = (error: unknown): void => {
      if (!this.stopped && !peer.ended) throw error;
      this.stop();
    };
    return this.shipment.sent.catch(onFailure).finally(() => tally.add(-length));
  }
}
