import type { AmMessage, DeferredAmMessage, Endpoint } from "../../../src/public.js";
import { ABORTED } from "./aborts.js";
import { same, someContent, type CallerBuffer } from "./contents.js";
import { ship, whyOwed, type Shipment, type Span } from "./shipments.js";
import type { Party, Side, Traffic, World } from "./world.js";

const IDS = [0, 0xffff];
/** What a frame needs beside a header. */
const HEADER_OVERHEAD = 52;

interface Handler extends Span {
  readonly party: Party;
  readonly id: number;
}

interface Message {
  readonly shipment: Shipment;
  readonly id: number;
  readonly header: Uint8Array;
  readonly content: Uint8Array;
  handled: boolean;
  /** Its deferred receive failed. */
  cut: boolean;
}

/** Active messages reach their handler whole, once and in order, whenever that is registered. */
export class AmTraffic implements Traffic {
  private readonly messages: Message[] = [];
  private readonly removers = new Map<string, () => void>();
  private readonly handlers: Handler[] = [];

  constructor(private readonly world: World) {}

  act(side: Side, endpoint: Endpoint): void {
    const { random, ledger } = this.world;
    const id = random.pick(IDS);
    const key = `${side.party.name} onAm ${id}`;
    const remove = this.removers.get(key);
    if (random.chance(0.7)) this.sendOne(side, endpoint, id, this.world.someLength());
    else if (!remove) this.handle(side.party, id);
    else if (random.chance(0.5)) {
      ledger.note(`${key} removed`);
      this.removers.delete(key);
      remove();
    }
  }

  send(side: Side, endpoint: Endpoint): void {
    this.sendOne(side, endpoint, this.world.random.pick(IDS), this.world.someLength());
  }

  burst(side: Side, endpoint: Endpoint, count: number, toHandler: boolean): void {
    const id = this.world.random.pick(IDS);
    if (toHandler) this.handle(side.other.party, id);
    while (count-- > 0) this.sendOne(side, endpoint, id, this.world.largeLength());
  }

  drain(party: Party): void {
    for (const id of IDS) this.handle(party, id);
  }

  verify(): void {
    for (const { shipment, id, handled, cut } of this.messages) {
      const { party } = shipment.from.other;
      if (handled && (!cut || party.closed)) continue;
      const handlers = this.handlers.filter((each) => each.party === party && each.id === id);
      // A deferred handler has matched nothing until it asks for the data.
      const complaint = whyOwed(shipment, handled ? [] : handlers);
      if (complaint) this.world.ledger.check(false, `${shipment.call.name} ${complaint}`);
    }
  }

  private sendOne(side: Side, endpoint: Endpoint, id: number, wanted: number): void {
    const { world } = this;
    const { random } = world;
    const { party } = side.other;
    const content = someContent(random, party.uniqueLength(wanted));
    const { length } = content;
    const frameBytes = Math.min(
      side.party.settings.tcp.maxSendFrameBytes,
      party.settings.tcp.maxReceiveFrameBytes,
      512,
    );
    const header = someContent(random, random.pick([0, 1, 76, frameBytes - HEADER_OVERHEAD]));
    const [buffer, headerBuffer] = [world.source(content), world.source(header)];
    const protocol = random.pick([undefined, undefined, "eager", "rendezvous"] as const);
    const options = { header: headerBuffer.bytes, reply: random.chance(0.7), protocol };
    const eager =
      (protocol ? protocol === "eager" : length < side.party.settings.rendezvousThreshold) &&
      length + header.length <= party.settings.limits.maxAmBacklogBytes;
    const name = `${side.name} amSend ${id} of ${length}+${header.length}, ${protocol}`;
    const start = (signal: AbortSignal | undefined): Promise<void> => {
      const sending = endpoint.amSend(id, buffer.data, { ...options, signal });
      const reclaim = (): void => headerBuffer.reclaim();
      sending.then(reclaim, reclaim);
      return sending;
    };
    const shipment = ship(world, side, { eager, length }, { name, start, buffer });
    this.messages.push({ shipment, id, header, content, handled: false, cut: false });
  }

  private handle(party: Party, id: number): void {
    const { world } = this;
    const { random, simulation } = world;
    const name = `${party.name} onAm ${id}`;
    if (party.closed || this.removers.has(name)) return;
    const work = (): Promise<void> | undefined => {
      world.interject();
      return random.chance(0.3) ? simulation.sleep(random.magnitude(10)) : undefined;
    };
    const immediate = (received: AmMessage): unknown => {
      const message = this.identify(name, party, received);
      if (message) this.onData(name, message, received.data);
      return work();
    };
    const deferred = (received: DeferredAmMessage): unknown => {
      const message = this.identify(name, party, received);
      if (message)
        world.soon(() =>
          random.chance(0.2) ? received.drop() : this.fetch(name, received, message),
        );
      return work();
    };
    const defers = random.chance(0.4);
    world.ledger.note(`${name}${defers ? ", deferred" : ""}`);
    const { worker } = party;
    const handler = { party, id, since: world.moment(), until: Infinity };
    const remove = defers
      ? worker.onAm(id, deferred, { deferred: true })
      : worker.onAm(id, immediate);
    this.handlers.push(handler);
    this.removers.set(name, () => {
      handler.until = world.moment();
      remove();
    });
  }

  private onData(name: string, message: Message, data: Uint8Array, into?: CallerBuffer): void {
    message.shipment.arrived = true;
    this.world.checkReceived(name, data, message.content, into);
  }

  private fetch(handler: string, received: DeferredAmMessage, message: Message): void {
    const { world } = this;
    const { length } = received;
    const room = world.random.pick([undefined, length, length + 3, Math.max(0, length - 1)]);
    const name = `${handler} receive of ${length} into ${room}`;
    const buffer = room === undefined ? undefined : world.target(name, room);
    world.ledger.call({
      name,
      buffer,
      start: (signal) =>
        received.receive({ into: buffer?.data, signal }).catch((error) => {
          // An aborted receive takes nothing, so the message can be asked for again.
          if (error === ABORTED) world.soon(() => this.fetch(handler, received, message));
          throw error;
        }),
      onValue: ({ data }) => this.onData(name, message, data, buffer),
      mayFail(error) {
        if (error.code === "UCS_ERR_MESSAGE_TRUNCATED")
          return error.length === length && room! < length;
        message.cut = true;
        return message.shipment.from.mayFail();
      },
    });
  }

  private identify(
    name: string,
    party: Party,
    received: AmMessage | DeferredAmMessage,
  ): Message | undefined {
    const { ledger } = this.world;
    const index = this.messages.findIndex(
      ({ shipment, id, content }) =>
        shipment.from.other.party === party &&
        id === received.id &&
        content.length === received.length,
    );
    ledger.note(`${name} gets ${received.length}`);
    ledger.check(index >= 0, `${name} got ${received.length} bytes that were not sent to it`);
    if (index < 0) return undefined;
    const message = this.messages[index];
    const { from, call } = message.shipment;
    const overtaken = this.messages
      .slice(index)
      .some(({ shipment, id, handled }) => handled && id === message.id && shipment.from === from);
    ledger.check(!overtaken, `${call.name} came twice or out of order`);
    ledger.check(same(received.header, message.header), `${call.name} came with the wrong header`);
    this.world.checkEndpoint(name, from.other, received.endpoint);
    message.handled = true;
    return message;
  }
}
