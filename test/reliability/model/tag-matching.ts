import type { ObjectMessage, TagMessage } from "../../../src/public.js";
import { same, type CallerBuffer } from "./contents.js";
import type { Call } from "./ledger.js";
import type { ObjectKind } from "./objects.js";
import { isOwed, whyOwed, type Shipment, type Span } from "./shipments.js";
import type { Party, Side, World } from "./world.js";

export interface Pattern {
  readonly party: Party;
  /** Set for a receive on an endpoint. */
  readonly side: Side | undefined;
  readonly tag: bigint;
  readonly mask: bigint;
}

/** A receive, a claim, a handler, one call of a handler, or one `next()` of a loop. */
export interface Taker extends Pattern, Span {
  call?: Call;
  /** For a call of a handler, that handler. */
  readonly handler?: Taker;
  /** For a `next()`, its iterator. */
  readonly loop?: object;
}

export interface Message {
  readonly shipment: Shipment;
  readonly tag: bigint;
  readonly content: Uint8Array;
  /** Set if `content` was sent inside an object. */
  readonly kind: ObjectKind | undefined;
  taker?: Taker;
}

export function nameOf({ party, side, tag, mask }: Pattern, call: string): string {
  return `${side?.name ?? party.name} ${call} ${tag}/${mask}`;
}

function matches({ party, side, tag, mask }: Pattern, message: Message): boolean {
  const { other } = message.shipment.from;
  return (
    other.party === party && (!side || side.standsFor(other)) && ((tag ^ message.tag) & mask) === 0n
  );
}

/** A native sender's first messages may be anonymous, and no receive on an endpoint takes those. */
function surelyMatches(pattern: Pattern, message: Message): boolean {
  const connection = pattern.side?.connection;
  return matches(pattern, message) && !(connection?.mayBeAnonymous || connection?.replaced);
}

/** Who took which tag message. Each must arrive whole, once, and without overtaking another. */
export class TagMatching {
  readonly messages: Message[] = [];
  private readonly takers: Taker[] = [];
  private readonly handlers: Taker[] = [];

  constructor(private readonly world: World) {}

  taker(pattern: Pattern, origin?: Pick<Taker, "handler" | "loop">): Taker {
    const { party, side, tag, mask } = pattern;
    const since = this.world.moment();
    const taker = { party, side, tag, mask, since, until: Infinity, ...origin };
    this.takers.push(taker);
    return taker;
  }

  handler(pattern: Pattern): Taker {
    const handler = this.taker(pattern);
    this.handlers.push(handler);
    return handler;
  }

  isWanted(message: Message): boolean {
    return this.takers.some((pattern) => matches(pattern, message));
  }

  /** Identifies a message by its length, which is all that a failed receive tells. */
  take(name: string, taker: Taker, length: number): Message | undefined {
    const { ledger } = this.world;
    const message = this.messages.find(
      (sent) =>
        sent.content.length <= length && length <= sent.shipment.length! && matches(taker, sent),
    );
    ledger.note(`${name} takes ${length}`);
    ledger.check(message !== undefined, `${name} got ${length} bytes that were not sent to it`);
    ledger.check(!message?.taker, `${name} got a message that was received before`);
    if (message) message.taker = taker;
    return message;
  }

  onMessage(
    name: string,
    taker: Taker,
    received: TagMessage | ObjectMessage,
    into?: CallerBuffer,
  ): Message | undefined {
    const { world } = this;
    const message = this.take(name, taker, received.length);
    if (!message) return undefined;
    const { shipment, content, kind } = message;
    shipment.arrived = true;
    if ("value" in received) {
      const bytes = kind?.unwrap(received.value);
      const whole = (): boolean => bytes instanceof Uint8Array && same(bytes, content);
      world.checkAtEnd(whole, `${name} got the wrong object`);
    } else if (kind) {
      const encoded = Buffer.from(received.data);
      world.ledger.check(encoded.includes(content as Buffer), `${name} got a damaged object`);
      world.checkReceived(name, received.data, encoded, into);
    } else world.checkReceived(name, received.data, content, into);
    world.ledger.check(received.tag === message.tag, `${name} got the wrong tag`);
    world.checkEndpoint(name, shipment.from.other, received.endpoint);
    return message;
  }

  verify(): void {
    const { ledger } = this.world;
    this.verifyArrivals();
    this.messages.forEach((early, index) => {
      const { taker, shipment } = early;
      if (!taker) return;
      if (this.bypassesHandler(early, taker))
        ledger.check(false, `${shipment.call.name} went past an earlier handler`);
      for (const late of this.messages.slice(index + 1)) {
        if (late.shipment.from !== shipment.from || !late.taker) continue;
        if (this.overtakes(late, late.taker, early, taker))
          ledger.check(false, `${late.shipment.call.name} overtook ${shipment.call.name}`);
      }
    });
  }

  private verifyArrivals(): void {
    const missing = new Map<Message, string>();
    for (const message of this.messages) {
      if (message.taker) continue;
      const handlers = this.handlers.filter((handler) => surelyMatches(handler, message));
      const complaint = whyOwed(message.shipment, handlers);
      if (complaint) missing.set(message, complaint);
    }
    if (missing.size === 0) return;
    const used = new Set(this.messages.map(({ taker }) => taker));
    const emptyHanded = this.takers.filter((taker) => !used.has(taker));
    for (const message of unexplained([...missing.keys()], emptyHanded))
      this.world.ledger.check(false, `${message.shipment.call.name} ${missing.get(message)}`);
  }

  /** However slow a handler is, what it matches is kept for it. */
  private bypassesHandler(message: Message, taker: Taker): boolean {
    const { since } = taker.handler ?? taker;
    return (
      !taker.loop &&
      !taker.party.closed &&
      this.handlers.some(
        (handler) =>
          handler.since < since && handler.until === Infinity && surelyMatches(handler, message),
      )
    );
  }

  private overtakes(late: Message, first: Taker, early: Message, second: Taker): boolean {
    const { handler = second } = second;
    const turn = handler === first.handler ? second.since : handler.since;
    // A `next()` may have been busy with a message that was cut, so only its end places it.
    const taken = first.loop ? first.until : first.since;
    if (taken >= turn || !surelyMatches(first, early)) return false;
    // A handler that was posted first had matched the message, in order, until it was stopped.
    const heldByHandler = this.handlers.some(
      (holder) =>
        holder !== first.handler &&
        holder.since < taken &&
        matches(holder, early) &&
        !matches(holder, late),
    );
    return !heldByHandler;
  }
}

/** Whether a taker that gave its caller nothing may still have taken this message with it. */
function mayHaveTaken(taker: Taker, message: Message): boolean {
  const { call, loop, party } = taker;
  const { shipment } = message;
  if (!matches(taker, message)) return false;
  if (isOwed(shipment)) return false;
  // What is due to a handler is not so if a receive, which a close then cut short, was ahead of it.
  const onlyDueToHandler = party.closed || !shipment.from.endedQuietly;
  return onlyDueToHandler && (call?.state === "failed" || (loop !== undefined && party.closed));
}

/** The messages that are left once each taker has been given one, in the best possible way. */
function unexplained(messages: readonly Message[], takers: readonly Taker[]): Message[] {
  const given = new Map<Taker, Message>();
  const place = (message: Message, tried: Set<Taker>): boolean =>
    takers.some((taker) => {
      if (tried.has(taker) || !mayHaveTaken(taker, message)) return false;
      const rival = given.get(taker);
      tried.add(taker);
      if (rival && !place(rival, tried)) return false;
      given.set(taker, message);
      return true;
    });
  return messages.filter((message) => !place(message, new Set()));
}
