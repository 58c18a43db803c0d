import type { Endpoint } from "../../../src/worker/endpoint.js";
import type { AmMessage, DeferredAmMessage } from "../../../src/worker/messages.js";
import { same, someContent } from "./contents.js";
import { isOwed, type Party, type Shipment, type Side, type Traffic, type World } from "./world.js";

const IDS = [0, 0xffff];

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

  constructor(private readonly world: World) {}

  act(side: Side, endpoint: Endpoint): void {
    const { random, ledger } = this.world;
    const id = random.pick(IDS);
    const key = `${side.party.name} onAm ${id}`;
    const remove = this.removers.get(key);
    if (random.chance(0.7)) this.send(side, endpoint, id);
    else if (!remove) this.handle(side.party, id);
    else if (random.chance(0.5)) {
      ledger.note(`${key} removed`);
      this.removers.delete(key);
      remove();
    }
  }

  drain(party: Party): void {
    for (const id of IDS) this.handle(party, id);
  }

  verify(): void {
    for (const { shipment, content, handled, cut } of this.messages) {
      const { maxMessageBytes } = shipment.from.other.party.settings.limits;
      if (isOwed(shipment) && content.length <= maxMessageBytes)
        this.world.ledger.check(handled && !cut, `${shipment.call.name} was lost`);
    }
  }

  private send(side: Side, endpoint: Endpoint, id: number): void {
    const { world } = this;
    const { random } = world;
    const { party } = side.other;
    const content = someContent(random, party.uniqueLength(world.someLength()));
    const { length } = content;
    const header = someContent(random, random.pick([0, 1, 76]));
    const [buffer, headerBuffer] = [world.source(content), world.source(header)];
    const protocol = random.pick([undefined, undefined, "eager", "rendezvous"] as const);
    const options = { header: headerBuffer.bytes, reply: random.chance(0.7), protocol };
    const eager =
      (protocol ? protocol === "eager" : length < side.party.settings.rendezvousThreshold) &&
      length + header.length <= party.settings.limits.maxAmBacklogBytes;
    const call = world.ledger.call({
      name: `${side.name} amSend ${id} of ${length}+${header.length}, ${protocol}`,
      start: (signal) =>
        endpoint
          .amSend(id, buffer.data, { ...options, signal })
          .finally(() => headerBuffer.reclaim()),
      mayFail: side.mayFailSending(length),
      buffer,
    });
    this.messages.push({
      shipment: side.ship(call, eager),
      id,
      header,
      content,
      handled: false,
      cut: false,
    });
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
      if (message) world.checkReceived(name, received.data, message.content);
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
    this.removers.set(
      name,
      defers ? worker.onAm(id, deferred, { deferred: true }) : worker.onAm(id, immediate),
    );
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
      start: (signal) => received.receive({ into: buffer?.data, signal }),
      onValue: ({ data }) => world.checkReceived(name, data, message.content, buffer),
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
