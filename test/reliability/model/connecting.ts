import { ignore } from "../../../src/base/errors.js";
import { hex } from "../../../src/base/text.js";
import {
  decodeAddress,
  type Endpoint,
  type ErrorMode,
  type Listener,
} from "../../../src/public.js";
import { AddressBook } from "./address-book.js";
import { Connection, type Party, type Side, type World } from "./world.js";

interface Doors {
  readonly listener: Listener;
  readonly address: Uint8Array;
  /** How a peer's endpoint names this worker, in ucxjs's handshake and in native's. */
  readonly names: readonly string[];
}

async function discardStream(endpoint: Endpoint): Promise<void> {
  while (await endpoint.streamRecv());
}

/** Joins parties in every way there is, and finds out which endpoints belong together. */
export class Connector {
  private readonly doors = new Map<Party, Doors>();
  private readonly book = new AddressBook();

  constructor(private readonly world: World) {}

  async open(party: Party): Promise<void> {
    const { worker } = party;
    const [listener, address] = [await worker.listen(), await worker.getAddress({ native: true })];
    const { uuid, entries } = decodeAddress(address);
    const names = [`peer ${hex(uuid)}`, `native peer ${entries[0].host}:${entries[0].port}`];
    this.doors.set(party, { listener, address, names });
    worker.onEndpoint((endpoint) => this.onInbound(party, endpoint));
    void this.serve(party, listener);
  }

  connect(): void {
    const { random, parties } = this.world;
    const client = random.pick(parties);
    const server = random.pick(
      random.chance(0.1) ? parties : parties.filter((party) => party !== client),
    );
    this.join(client, server, random.chance(0.5));
  }

  /** Dials the side's peer again, mostly in the way that joined them before. */
  redial({ party, other, connection }: Side): void {
    this.join(party, other.party, connection.kind === "address" || this.world.random.chance(0.2));
  }

  verify(): void {
    for (const { intact, kind, native, sides } of this.world.connections) {
      const [{ ready, other }] = sides;
      if (intact && kind === "address" && !native && ready)
        this.world.ledger.check(other.endpoint !== undefined, `${other.name} was never announced`);
    }
  }

  private join(client: Party, server: Party, byAddress: boolean): void {
    const { world, book } = this;
    const { random, connections } = world;
    if (client.closed || server.closed) return;
    const kind = byAddress && book.mayDial(client, server) ? "address" : "listener";
    const errorMode = random.chance(0.8) ? "peer" : "none";
    const connection = new Connection(`c${connections.length}`, kind, client, server);
    const [near, far] = connection.sides;
    connections.push(connection);
    if (kind === "listener") return this.dial(near, errorMode);
    const first = !book.latestSide(client, server);
    const partner = book.addDial(near);
    this.dial(near, errorMode, partner);
    if (!first || client === server || random.chance(0.5)) return;
    world.soon(() => connection.intact && book.addAnswer(far) && this.dial(far, errorMode));
  }

  /** `partner` is the earlier endpoint that this dial gives again, unless that is closing or closed. */
  private dial(side: Side, errorMode: ErrorMode, partner?: Side): void {
    const { ledger, random, connections } = this.world;
    const { connection, party, name } = side;
    const { listener, address } = this.doors.get(side.other.party)!;
    const clientId = connections.indexOf(connection);
    const target = connection.kind === "address" ? { address } : { port: listener.port, clientId };
    const partnerWasOpen = partner?.open === true;
    ledger.call({
      name: `${name} connect by ${connection.kind} to ${side.other.party.name}, mode ${errorMode}`,
      start: (signal) => party.worker.connect({ ...target, errorMode, signal }),
      mayFail: ({ code }) => {
        // UCX's refusal cannot say that the listener's worker is out of memory.
        const mayBeFull = side.other.party.settings.limits.maxWorkerBytes < 2 ** 24;
        if (connection.native && mayBeFull && code === "UCS_ERR_REJECTED") connection.harms++;
        return side.mayFail();
      },
      abortable: connection.kind === "listener" && random.chance(0.3),
      onAbort: () => connection.harms++,
      onValue: (endpoint) => {
        if (endpoint === partner?.endpoint) {
          ledger.check(partnerWasOpen, `${name} got the closed endpoint of ${partner.name}`);
          return this.book.forget(connection);
        }
        ledger.check(!partner?.connection.intact, `${name} did not pair with ${partner?.name}`);
        this.adopt(side, endpoint);
      },
    });
  }

  private async serve(party: Party, listener: Listener): Promise<void> {
    const { world } = this;
    for await (const request of listener) {
      const connection = world.connections[Number(request.clientId)];
      world.soon(() => {
        if (party.closed) return;
        if (world.random.chance(0.95)) return this.adopt(connection.sides[1], request.accept());
        connection.harms++;
        request.reject();
      });
    }
  }

  private onInbound(party: Party, endpoint: Endpoint): void {
    const [client] = [...this.doors].find(([, { names }]) => names.includes(endpoint.name))!;
    this.adopt(this.book.latestSide(party, client)!, endpoint);
    this.world.interject();
  }

  private adopt(side: Side, endpoint: Endpoint): void {
    const { ledger } = this.world;
    const { connection, name } = side;
    if (side.endpoint === endpoint) return;
    if (side.endpoint) {
      ledger.check(!connection.intact, `${name} got a second endpoint`);
      connection.replaced = true;
      void discardStream(endpoint).catch(ignore);
      return;
    }
    side.endpoint = endpoint;
    const common = { mayFail: side.mayFail, abortable: false };
    ledger.call({
      ...common,
      name: `${name} ready`,
      start: () => endpoint.ready,
      onValue: () => (side.ready = true),
    });
    ledger.call({
      ...common,
      name: `${name} closed`,
      start: () => endpoint.closed,
      mayWait: () => true,
      onValue({ error }) {
        side.ended = true;
        side.broken ||= error !== undefined;
        ledger.note(`${name} ended: ${error?.message ?? "cleanly"}`);
        if (error) ledger.checkError(name, error);
        ledger.check(!connection.intact, `${name} ended for no reason: ${error?.message}`);
      },
    });
  }
}
