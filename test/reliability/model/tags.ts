import type { Endpoint, ObjectMessage, TagMessage } from "../../../src/public.js";
import { ABORTED } from "./aborts.js";
import { someContent, type CallerBuffer } from "./contents.js";
import { MAX_OBJECT_OVERHEAD, OBJECT_KINDS, type ObjectKind } from "./objects.js";
import { ship } from "./shipments.js";
import { startHandler } from "./tag-handlers.js";
import { TagLoop } from "./tag-loops.js";
import { nameOf, TagMatching, type Message, type Pattern, type Taker } from "./tag-matching.js";
import type { Party, Side, Traffic, World } from "./world.js";

const TAGS = [0n, 1n, 2n, (1n << 63n) | 1n];
const ALL_BITS = (1n << 64n) - 1n;
const MASKS = [ALL_BITS, ALL_BITS, ALL_BITS, 1n, 0n];

type Receive = (options: {
  into?: CallerBuffer["data"];
  signal?: AbortSignal;
}) => Promise<TagMessage | ObjectMessage>;

/** Sends tag messages and objects, and receives them in every way there is. */
export class TagTraffic implements Traffic {
  private readonly matching: TagMatching;
  /** The handlers that come and go. */
  private readonly stops = new Map<Party, (() => void)[]>();
  private readonly objectChance: number;
  /** Handlers that stay and loops leave little for receives, so half of the runs have none. */
  private readonly lastingChance: number;

  constructor(private readonly world: World) {
    this.matching = new TagMatching(world);
    this.objectChance = world.random.pick([0, 0, 0.4]);
    this.lastingChance = world.random.pick([0, 0, 0.15, 0.4]);
  }

  act(side: Side, endpoint: Endpoint): void {
    const { world, matching } = this;
    const { random } = world;
    const choice = random.fraction();
    if (choice < 0.55) return this.send(side, endpoint);
    if (side.party.closed) return;
    const pattern = this.pattern(side, random.pick(TAGS));
    if (random.chance(this.lastingChance)) {
      if (random.chance(0.5)) startHandler(world, matching, pattern);
      else new TagLoop(world, matching, pattern).start();
    } else if (choice < 0.85) {
      if (random.chance(this.objectChance)) this.postForObject(pattern);
      else this.post(pattern);
    } else if (choice < 0.92) this.probe(pattern);
    else this.toggleHandler(pattern);
  }

  send(side: Side, endpoint: Endpoint): void {
    const { world } = this;
    const { random } = world;
    const kind = random.chance(this.objectChance) ? random.pick(OBJECT_KINDS) : undefined;
    this.sendOne(side, endpoint, kind?.tag ?? random.pick(TAGS), world.someLength(), kind);
  }

  burst(side: Side, endpoint: Endpoint, count: number, toHandler: boolean): void {
    const { world } = this;
    const { random } = world;
    const kind = random.chance(this.objectChance) ? random.pick(OBJECT_KINDS) : undefined;
    const tag = kind?.tag ?? random.pick(TAGS);
    if (toHandler) startHandler(world, this.matching, this.pattern(side.other, tag));
    while (count-- > 0) this.sendOne(side, endpoint, tag, world.largeLength(), kind);
  }

  drain(party: Party): void {
    const again = (): void => {
      if (!party.closed) this.post({ party, side: undefined, tag: 0n, mask: 0n }, again);
    };
    for (const stop of this.stops.get(party)?.splice(0) ?? []) stop();
    again();
    // A receive may wait for an aborted send whose native sender has paused us. Only another frees that.
    if (!party.roomy)
      for (const ms of [1000, 2000, 3000]) this.world.simulation.clock.after(ms, again);
  }

  verify(): void {
    this.matching.verify();
  }

  private pattern(side: Side, tag: bigint): Pattern {
    const { random } = this.world;
    const onEndpoint = side.endpoint && random.chance(0.3);
    return {
      party: side.party,
      side: onEndpoint ? side : undefined,
      tag,
      mask: random.pick(MASKS),
    };
  }

  private sendOne(
    side: Side,
    endpoint: Endpoint,
    tag: bigint,
    wanted: number,
    kind: ObjectKind | undefined,
  ): void {
    const { world, matching } = this;
    const { random, ledger } = world;
    const { party } = side.other;
    const overhead = kind ? MAX_OBJECT_OVERHEAD : 0;
    const content = someContent(random, party.uniqueLength(wanted, overhead));
    const length = content.length + overhead;
    const [sync, buffer] = [random.chance(0.2), world.source(content)];
    const eager =
      length < side.party.settings.rendezvousThreshold &&
      length <= party.settings.limits.maxUnexpectedBytes;
    const name = `${side.name} tagSend${kind ? "Object" : ""} ${tag} of ${content.length}${sync ? ", sync" : ""}`;
    const start = (signal: AbortSignal | undefined): Promise<void> => {
      if (!kind) return endpoint.tagSend(tag, buffer.data, { sync, signal });
      const options = { sync, signal, richTypes: kind.richTypes };
      const sending = endpoint.tagSendObject(tag, kind.wrap(buffer.bytes), options);
      buffer.reclaim(); // An object is encoded at once.
      return sending;
    };
    const onValue = (): void => {
      if (sync && side.connection.intact)
        ledger.check(matching.isWanted(message), `${name} resolved without a match`);
    };
    const shipment = ship(world, side, { eager, length }, { name, start, buffer, onValue });
    const message: Message = { shipment, tag, content, kind };
    matching.messages.push(message);
  }

  private post(pattern: Pattern, then?: () => void): void {
    const { party, side, tag, mask } = pattern;
    const receiver = side?.endpoint ?? party.worker;
    const start: Receive = (options) => receiver.tagRecv(tag, { mask, ...options });
    this.receive("tagRecv", this.matching.taker(pattern), this.someRoom(), start, then);
  }

  /** Its tag is exact, since it could not say which message it had got if that were no object. */
  private postForObject({ party, side }: Pattern): void {
    const { tag, richTypes } = this.world.random.pick(OBJECT_KINDS);
    const receiver = side?.endpoint ?? party.worker;
    const taker = this.matching.taker({ party, side, tag, mask: ALL_BITS });
    const start: Receive = ({ signal }) => receiver.tagRecvObject(tag, { richTypes, signal });
    this.receive("tagRecvObject", taker, undefined, start);
  }

  private probe(pattern: Pattern): void {
    const { party, side, tag, mask } = pattern;
    const claim = this.world.random.chance(0.6);
    const found = (side?.endpoint ?? party.worker).tagProbe(tag, { mask, claim });
    if (!found) return;
    const taker = this.matching.taker(pattern);
    // A claimed message stays the program's when its receive is aborted.
    const again: Receive = (options) =>
      found.receive(options).catch((error) => {
        if (claim && error === ABORTED) this.world.soon(receive);
        throw error;
      });
    const receive = (): void => this.receive("tagProbe", taker, this.someRoom(), again);
    if (claim) this.world.soon(receive);
    else receive();
  }

  private toggleHandler(pattern: Pattern): void {
    const { world } = this;
    const { random, simulation } = world;
    const stops = this.stops.get(pattern.party) ?? [];
    this.stops.set(pattern.party, stops);
    if (stops.length > 0) return stops.pop()!();
    stops.push(startHandler(world, this.matching, pattern));
    if (random.chance(0.3)) simulation.clock.after(random.magnitude(30), () => stops.pop()?.());
  }

  private someRoom(): number | undefined {
    const { world } = this;
    return world.random.pick([undefined, undefined, 11 * world.unit, world.someLength()]);
  }

  private receive(
    by: "tagRecv" | "tagRecvObject" | "tagProbe",
    taker: Taker,
    room: number | undefined,
    start: Receive,
    then?: () => void,
  ): void {
    const { world, matching } = this;
    const { party, side, since } = taker;
    const name = `${nameOf(taker, `${by} #${since}`)} into ${room}`;
    const buffer = room === undefined ? undefined : world.target(name, room);
    taker.call = world.ledger.call({
      name,
      buffer,
      mayWait: () => by !== "tagProbe" && !party.closed && !side?.ended,
      start: (signal) => start({ into: buffer?.data, signal }),
      onValue: (message) => {
        matching.onMessage(name, taker, message, buffer);
        then?.();
      },
      mayFail: ({ length }) => {
        then?.();
        if (length === undefined) return side ? side.mayFail() : !party.undisturbed;
        matching.take(name, taker, length);
        return length > Math.min(room ?? Infinity, party.settings.limits.maxMessageBytes);
      },
    });
  }
}
