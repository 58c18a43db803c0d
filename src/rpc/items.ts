// The two ends of a stream, of arguments or of results.

import { Queue } from "../base/queue.js";
import type { Account } from "../protocols/flow/budget.js";
import { Credit } from "../protocols/flow/credit.js";
import { Flow, OBJECT_WEIGHT } from "../protocols/flow/flows.js";
import type { Window } from "../protocols/flow/window.js";
import type { Decoded } from "../protocols/objects/decode.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import type { Peer } from "../protocols/peer/peer.js";
import { CallKind } from "../protocols/wire/frame-ids.js";
import { sendMessage, type CallSend } from "./framing.js";
import { Gate } from "./gate.js";
import type { Outbound } from "./outbound.js";
import { namingPeer, unpack, unpackIfRoom } from "./parcels.js";
import { END, type Source } from "./source.js";

/** Where one task sleeps until something has changed. */
class Bell {
  private wake: (() => void) | undefined = undefined;

  wait(): Promise<void> {
    return new Promise((resolve) => (this.wake = resolve));
  }

  readonly ring = (): void => {
    this.wake?.();
    this.wake = undefined;
  };
}

/** Keeps a stream's items, still encoded, until the program asks for them. */
export class ItemReader {
  private items = new Queue<Parcel>();
  private peer: Peer | undefined = undefined;
  #window: Window | undefined = undefined;
  private ending: { readonly failed: boolean; readonly reason: unknown } | undefined = undefined;
  private readonly bell = new Bell();
  private inHand = 0;
  /** The failure at its end, until the program has been told. */
  private unheard: unknown = undefined;

  /** On a server, `working` counts the item that the handler has, until it asks for the next. */
  constructor(private readonly working?: Account) {}

  /** Undefined while no item can come. */
  get window(): Window | undefined {
    return this.#window;
  }

  attach(peer: Peer, window: Window): void {
    this.closeWindow();
    this.peer = peer;
    this.#window = window;
  }

  add(item: Parcel): void {
    if (this.ending) return;
    this.items.push(item);
    this.bell.ring();
  }

  /** No more will come. What has come is still read first. */
  end(failed: boolean, reason?: unknown): void {
    if (failed && !this.ending) this.unheard ??= reason;
    this.ending ??= { failed, reason };
    // A handler that is slow to read must not let its peer send a whole stream after another, uncounted.
    if (this.working && this.items.length > 0) this.#window?.close();
    else this.closeWindow();
    this.bell.ring();
  }

  /** As `end`, but what is unread is dropped, so a stream that was whole fails too. */
  cut(failed: boolean, reason?: unknown): void {
    if (this.items.length > 0) this.ending = undefined;
    this.items = new Queue();
    this.setInHand(0);
    this.working?.stopWaiting(this.bell.ring);
    this.end(failed, reason);
  }

  /** Gives, once, a failure that had arrived and that the program has not read up to. */
  takeUnheard(): unknown {
    const { unheard } = this;
    this.unheard = undefined;
    return unheard;
  }

  async *read(): AsyncGenerator<unknown, void, undefined> {
    if (this.working) this.#window?.welcome();
    for (;;) {
      const { peer, ending } = this;
      const item = this.items.peek();
      const decoded = item && peer && this.decode(peer, item);
      if (decoded) {
        const { scheduler } = peer.host;
        this.items.shift();
        this.setInHand(decoded.weight);
        this.#window?.remove(item.length, 1);
        yield decoded.value;
        this.setInHand(0);
        if (scheduler.overdue(item.document.length)) await scheduler.nextTurn();
      } else if (item || !ending) {
        const news = this.bell.wait();
        if (item) this.working?.whenRoom(this.bell.ring);
        else this.#window?.demand();
        await news;
      } else if (ending.failed) {
        if (this.unheard === ending.reason) this.unheard = undefined;
        throw ending.reason;
      } else return;
    }
  }

  private decode(peer: Peer, item: Parcel): Decoded | undefined {
    return namingPeer(this.working ? unpackIfRoom : unpack, peer, item);
  }

  private setInHand(weight: number): void {
    this.working?.addDecoded(weight - this.inHand);
    this.inHand = weight;
  }

  /** What still waits is the program's to keep or to let go. */
  private closeWindow(): void {
    const window = this.#window;
    this.#window = undefined;
    window?.close();
    window?.remove(window.bytes, window.messages);
  }
}

/** The call that a stream's items are for. */
export interface ItemTarget {
  readonly peer: Peer;
  readonly id: number;
  /** Counts an item until it is written. */
  readonly unsent: Account;
  pack(value: unknown): Outbound;
  /** Throws if an item of this length, which cannot be written now, may not be kept either. */
  checkRoom?(length: number): void;
}

/** Takes items from the program only as the other side has room for them. */
export class ItemWriter {
  readonly credit: Credit;
  private readonly kind: CallKind;
  private source: Source | undefined = undefined;
  /** An item that is longer than the credit. */
  private held: Outbound | undefined = undefined;
  private sending: CallSend | undefined = undefined;
  /** The next item is expected to be as long as the last, so that few have to be held. */
  private lastLength = 1;
  private stopped = false;
  private readonly bell = new Bell();

  constructor(
    private readonly target: ItemTarget,
    flow: typeof Flow.Arguments | typeof Flow.Items,
    onGrant?: () => void,
  ) {
    this.kind = flow === Flow.Items ? CallKind.Item : CallKind.Argument;
    this.credit = new Credit(target.peer, flow, target.id, () => {
      if (this.held) this.trySend(this.held);
      this.bell.ring();
      onGrant?.();
    }).open();
  }

  /** Resolves, once the source has let go, with whether all of it was sent. */
  async write(source: Source): Promise<boolean> {
    const gate = Gate.of(this.target.peer.host.scheduler);
    this.source = source;
    try {
      for (;;) {
        while (!this.hasRoom()) await this.bell.wait();
        const turn = this.stopped ? undefined : gate.enter(this);
        if (turn) await turn;
        if (turn && !this.hasRoom()) continue;
        if (this.stopped || (await source.next(this.send)) === END) return !this.stopped;
      }
    } finally {
      this.stop();
      await source.release();
    }
  }

  /** A source that waits for an event is told at once, and not after its next item. */
  stop(): void {
    this.stopped = true;
    this.held?.release();
    this.held = undefined;
    this.sending?.withdraw();
    this.target.unsent.stopWaiting(this.bell.ring);
    this.bell.ring();
    void this.source?.release();
  }

  /** Gives a promise if the next item has to wait for this one. */
  private readonly send = (value: unknown): Promise<void> | undefined => {
    if (this.stopped) return undefined;
    const { scheduler } = this.target.peer.host;
    const item = this.target.pack(value);
    this.lastLength = item.length;
    this.trySend(item);
    if (this.held ?? this.sending) return this.finishSending(item);
    return scheduler.overdue(item.length) ? scheduler.nextTurn() : undefined;
  };

  /** If there is none, the bell rings when there may be. */
  private hasRoom(): boolean {
    const { credit, target, lastLength: length } = this;
    if (this.stopped) return true;
    if (!credit.covers(length)) credit.ask(length);
    else if (target.unsent.isFull) target.unsent.whenRoom(this.bell.ring);
    else return true;
    return false;
  }

  private trySend(item: Outbound): void {
    const { peer, id } = this.target;
    this.held = this.credit.take(item.length) ? undefined : item;
    if (this.held) this.credit.ask(item.length);
    else this.sending = sendMessage(peer, this.kind, id, item);
  }

  private async finishSending(item: Outbound): Promise<void> {
    const { target } = this;
    const weight = this.sending?.isWhole ? 0 : item.length + OBJECT_WEIGHT;
    if (weight > 0) target.checkRoom?.(weight);
    this.held?.keep(0);
    target.unsent.addInUse(weight);
    try {
      while (this.held) await this.bell.wait();
      await this.sending?.sent;
    } catch (error) {
      // A peer that is lost stops the writer, and says why in its own way.
      if (!this.stopped && !target.peer.ended) throw error;
      this.stop();
    } finally {
      this.sending = undefined;
      target.unsent.addInUse(-weight);
    }
  }
}
