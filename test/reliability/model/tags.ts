import type { Endpoint } from "../../../src/worker/endpoint.js";
import type { TagMessage } from "../../../src/worker/messages.js";
import { someContent, type CallerBuffer } from "./contents.js";
import type { Call } from "./ledger.js";
import { isOwed, type Party, type Shipment, type Side, type Traffic, type World } from "./world.js";

const TAGS = [0n, 1n, 2n, (1n << 63n) | 1n];
const ALL_BITS = (1n << 64n) - 1n;
const MASKS = [ALL_BITS, ALL_BITS, ALL_BITS, 1n, 0n];

interface Pattern {
  readonly party: Party;
  /** Set for a receive on an endpoint. */
  readonly side: Side | undefined;
  readonly tag: bigint;
  readonly mask: bigint;
}

/** A receive, a claim, or one call of a handler. */
interface Taker extends Pattern {
  readonly order: number;
  call?: Call;
  readonly handler?: Taker;
}

interface Message {
  readonly shipment: Shipment;
  readonly tag: bigint;
  readonly content: Uint8Array;
  taker?: Taker;
}

type Receive = (options: {
  into?: CallerBuffer["data"];
  signal?: AbortSignal;
}) => Promise<TagMessage>;

function matches({ party, side, tag, mask }: Pattern, message: Message): boolean {
  const { other } = message.shipment.from;
  return other.party === party && (!side || side === other) && ((tag ^ message.tag) & mask) === 0n;
}

/** Tag messages arrive whole, once, and without overtaking each other. */
export class TagTraffic implements Traffic {
  private readonly messages: Message[] = [];
  private readonly takers: Taker[] = [];
  private readonly handlers = new Map<Party, (() => void)[]>();
  private readonly handled: Taker[] = [];

  constructor(private readonly world: World) {}

  act(side: Side, endpoint: Endpoint): void {
    const { random } = this.world;
    const choice = random.fraction();
    if (choice < 0.55) return this.send(side, endpoint);
    if (side.party.closed) return;
    const pattern = {
      party: side.party,
      side: random.chance(0.3) ? side : undefined,
      tag: random.pick(TAGS),
      mask: random.pick(MASKS),
    };
    if (choice < 0.85) this.post(pattern);
    else if (choice < 0.92) this.probe(pattern);
    else this.toggleHandler(pattern);
  }

  drain(party: Party): void {
    const again = (): void => {
      if (!party.closed) this.post({ party, side: undefined, tag: 0n, mask: 0n }, again);
    };
    for (const stop of this.handlers.get(party) ?? []) stop();
    again();
  }

  verify(): void {
    const { ledger } = this.world;
    // An aborted receive may have taken one message with it.
    const aborted = this.takers.filter(({ call }) => call?.state === "aborted");
    const missing = this.messages.filter(
      ({ shipment, content, taker }) =>
        !taker &&
        isOwed(shipment) &&
        content.length <= shipment.from.other.party.settings.limits.maxMessageBytes,
    );
    for (const { shipment } of unexplained(missing, aborted))
      ledger.check(false, `${shipment.call.name} was lost`);
    this.messages.forEach((early, index) => {
      for (const late of this.messages.slice(index + 1)) {
        if (late.shipment.from !== early.shipment.from || !early.taker || !late.taker) continue;
        if (this.overtakes(late, late.taker, early, early.taker))
          ledger.check(false, `${late.shipment.call.name} overtook ${early.shipment.call.name}`);
      }
    });
  }

  private overtakes(late: Message, first: Taker, early: Message, second: Taker): boolean {
    const { handler = second } = second;
    const turn = handler === first.handler ? second.order : handler.order;
    // A handler that was posted first had its claim on the message until it was stopped.
    const held = this.handled.some(
      (holder) =>
        holder !== first.handler &&
        holder.order < first.order &&
        matches(holder, early) &&
        !matches(holder, late),
    );
    return first.order < turn && matches(first, early) && !held && this.sameIdentity(first);
  }

  /** A native sender's first messages may be anonymous, and no receive on an endpoint takes those. */
  private sameIdentity({ side }: Taker): boolean {
    return !side || !(side.connection.mayBeAnonymous || side.connection.replaced);
  }

  private send(side: Side, endpoint: Endpoint): void {
    const { world } = this;
    const { random, ledger } = world;
    const { party } = side.other;
    const content = someContent(random, party.uniqueLength(world.someLength()));
    const { length } = content;
    const [tag, sync, buffer] = [random.pick(TAGS), random.chance(0.2), world.source(content)];
    const eager =
      length < side.party.settings.rendezvousThreshold &&
      length <= party.settings.limits.maxUnexpectedBytes;
    const call = ledger.call({
      name: `${side.name} tagSend ${tag} of ${length}${sync ? ", sync" : ""}`,
      start: (signal) => endpoint.tagSend(tag, buffer.data, { sync, signal }),
      mayFail: side.mayFailSending(length),
      buffer,
      onValue: () => {
        const wanted = this.takers.some((pattern) => matches(pattern, message));
        if (sync && side.connection.intact)
          ledger.check(wanted, `${call.name} resolved without a match`);
      },
    });
    const message: Message = { shipment: side.ship(call, eager), tag, content };
    this.messages.push(message);
  }

  private post(pattern: Pattern, then?: () => void): void {
    const { party, side, tag, mask } = pattern;
    const receiver = side?.endpoint ?? party.worker;
    const mayWait = (): boolean => !party.closed && !side?.ended;
    this.receive(
      this.taker(pattern),
      mayWait,
      (options) => receiver.tagRecv(tag, { mask, ...options }),
      then,
    );
  }

  private probe(pattern: Pattern): void {
    const { party, side, tag, mask } = pattern;
    const claim = this.world.random.chance(0.6);
    const found = (side?.endpoint ?? party.worker).tagProbe(tag, { mask, claim });
    if (!found) return;
    const taker = this.taker(pattern);
    const receive = (): void => this.receive(taker, () => false, found.receive);
    if (claim) this.world.soon(receive);
    else receive();
  }

  private toggleHandler(pattern: Pattern): void {
    const { party, side, tag, mask } = pattern;
    const { ledger, random } = this.world;
    const stops = this.handlers.get(party) ?? [];
    const name = `${side?.name ?? party.name} onTag ${tag}/${mask}`;
    this.handlers.set(party, stops);
    if (stops.length > 0) {
      ledger.note(`${party.name} stops its handler`);
      return stops.pop()!();
    }
    const standing = this.taker(pattern);
    const handler = (message: TagMessage): void => {
      this.onMessage(name, this.taker(pattern, standing), message, undefined);
      this.world.interject();
    };
    ledger.note(name);
    this.handled.push(standing);
    stops.push((side?.endpoint ?? party.worker).onTag(tag, handler, { mask }));
    if (random.chance(0.3))
      this.world.simulation.clock.after(random.magnitude(30), () => stops.pop()?.());
  }

  private taker(pattern: Pattern, handler?: Taker): Taker {
    const taker = { ...pattern, handler, order: this.takers.length };
    this.takers.push(taker);
    return taker;
  }

  private receive(taker: Taker, mayWait: () => boolean, start: Receive, then?: () => void): void {
    const { world } = this;
    const { party, side, tag, mask, order } = taker;
    const room = world.random.pick([undefined, undefined, 11 * world.unit, world.someLength()]);
    const name = `${side?.name ?? party.name} tagRecv #${order} ${tag}/${mask} into ${room}`;
    const buffer = room === undefined ? undefined : world.target(name, room);
    taker.call = world.ledger.call({
      name,
      buffer,
      mayWait,
      start: (signal) => start({ into: buffer?.data, signal }),
      onValue: (message) => {
        this.onMessage(name, taker, message, buffer);
        then?.();
      },
      mayFail: ({ length }) => {
        then?.();
        if (length === undefined) return side ? side.mayFail() : !party.undisturbed;
        this.take(name, taker, length);
        return length > Math.min(room ?? Infinity, party.settings.limits.maxMessageBytes);
      },
    });
  }

  private onMessage(
    name: string,
    taker: Taker,
    received: TagMessage,
    into: CallerBuffer | undefined,
  ): void {
    const { world } = this;
    const message = this.take(name, taker, received.length);
    if (!message) return;
    world.checkReceived(name, received.data, message.content, into);
    world.ledger.check(received.tag === message.tag, `${name} got the wrong tag`);
    world.checkEndpoint(name, message.shipment.from.other, received.endpoint);
  }

  private take(name: string, taker: Taker, length: number): Message | undefined {
    const { ledger } = this.world;
    const message = this.messages.find(
      (sent) => sent.content.length === length && matches(taker, sent),
    );
    ledger.note(`${name} takes ${length}`);
    ledger.check(message !== undefined, `${name} got ${length} bytes that were not sent to it`);
    ledger.check(!message?.taker, `${name} got a message that was received before`);
    if (message) message.taker = taker;
    return message;
  }
}

/** The messages that are left once each taker has been given one, in the best possible way. */
function unexplained(messages: readonly Message[], takers: readonly Taker[]): Message[] {
  const given = new Map<Taker, Message>();
  const place = (message: Message, tried: Set<Taker>): boolean =>
    takers.some((taker) => {
      if (tried.has(taker) || !matches(taker, message)) return false;
      const rival = given.get(taker);
      tried.add(taker);
      if (rival && !place(rival, tried)) return false;
      given.set(taker, message);
      return true;
    });
  return messages.filter((message) => !place(message, new Set()));
}
