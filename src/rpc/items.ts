// The two ends of a stream, of arguments or of results.

import { ignore, withContext } from "../base/errors.js";
import { afterwards, quiet } from "../base/operation.js";
import { Queue } from "../base/queue.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { CallKind } from "../protocols/wire/frame-ids.js";
import { sendMessage, type Shipment } from "./framing.js";
import { forKeeping, packFor, unpack, weightOf } from "./parcels.js";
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
    this.items.push(this.isAwaited ? item : forKeeping(item));
    this.bell.ring();
  }

  /** No more will come. What has come is still read first. */
  end(failed: boolean, reason?: unknown): void {
    this.ending ??= { failed, reason };
    this.source?.window.close();
    this.bell.ring();
  }

  /** As `end`, but what is unread is dropped, so a stream that was whole fails too. */
  cut(failed: boolean, reason?: unknown): void {
    if (this.items.length > 0) this.ending = undefined;
    this.items = new Queue();
    this.end(failed, reason);
  }

  async *read(): AsyncGenerator<unknown, void, undefined> {
    for (;;) {
      const { source, ending } = this;
      const item = this.items.shift();
      if (item && source) {
        const { scheduler } = source.peer.host;
        source.window.consume(weightOf(item.length));
        yield valueOf(source.peer, item);
        if (scheduler.overdue(item.document.length)) await scheduler.nextTurn();
      } else if (!ending) {
        const news = this.bell.wait();
        source?.window.refill();
        await news;
      } else if (ending.failed) throw ending.reason;
      else return;
    }
  }
}

export function valueOf(peer: Peer, parcel: Parcel): unknown {
  try {
    return unpack(peer, parcel).value;
  } catch (error) {
    throw withContext(peer.name, error);
  }
}

/** Takes items from the program only as the other side has room for them. */
export class ItemWriter {
  private iterator: AsyncIterator<unknown> | undefined = undefined;
  private shipment: Shipment | undefined = undefined;
  private leaving: Promise<unknown> | undefined = undefined;
  private stopped = false;
  private readonly bell = new Bell();

  constructor(
    private readonly peer: Peer,
    private readonly tally: Tally,
    private readonly kind: CallKind,
    private readonly id: number,
    private credit: number,
  ) {}

  grant(weight: number): void {
    this.credit += weight;
    this.bell.ring();
  }

  /** Resolves, once the source has let go, with whether all of it was sent. */
  async write(source: AsyncIterable<unknown>): Promise<boolean> {
    const iterator = (this.iterator = source[Symbol.asyncIterator]());
    try {
      for (;;) {
        while (this.credit <= 0 && !this.stopped) await this.bell.wait();
        const next = this.stopped ? undefined : await iterator.next();
        if (next?.done) this.iterator = undefined;
        if (!next || next.done || this.stopped) return !this.stopped;
        const pause = this.send(packFor(this.peer, next.value));
        if (pause) await pause;
      }
    } finally {
      await this.leave().catch(ignore);
    }
  }

  /** A source that waits for an event is told at once, and not after its next item. */
  stop(): void {
    this.stopped = true;
    this.shipment?.withdraw();
    this.bell.ring();
    if (this.iterator) afterwards(() => void quiet(this.leave()));
  }

  private send(item: Parcel): Promise<void> | undefined {
    const { peer, tally } = this;
    const { scheduler } = peer.host;
    const { length } = item;
    this.credit -= weightOf(length);
    this.shipment = sendMessage(peer, this.kind, this.id, item);
    if (!this.shipment) return scheduler.overdue(length) ? scheduler.nextTurn() : undefined;
    tally.add(length);
    return this.shipment.sent.finally(() => tally.add(-length));
  }

  private async leave(): Promise<void> {
    this.leaving ??= Promise.resolve(this.iterator).then((iterator) => iterator?.return?.());
    await this.leaving;
  }
}
