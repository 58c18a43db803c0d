import { ignore } from "../../../src/base/errors.js";
import { hex } from "../../../src/base/text.js";
import type { ErrorMode } from "../../../src/protocols/settings.js";
import { decodeAddress } from "../../../src/wireup/address/decode-address.js";
import type { Endpoint } from "../../../src/worker/endpoint.js";
import type { Listener } from "../../../src/worker/listener.js";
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

  constructor(private readonly world: World) {}

  async open(party: Party): Promise<void> {
    const { worker } = party;
    const [listener, address] = [await worker.listen(), await worker.getAddress()];
    const { uuid, entries } = decodeAddress(address);
    const names = [`peer ${hex(uuid)}`, `native peer ${entries[0].host}:${entries[0].port}`];
    this.doors.set(party, { listener, address, names });
    worker.onEndpoint((endpoint) => this.onInbound(party, endpoint));
    void this.serve(party, listener);
  }

  connect(): void {
    const { random, parties, connections } = this.world;
    const client = random.pick(parties);
    const server = random.pick(
      random.chance(0.1) ? parties : parties.filter((party) => party !== client),
    );
    if (client.closed || server.closed) return;
    const kind = random.chance(0.5) && !this.sideByAddress(client, server) ? "address" : "listener";
    const errorMode = random.chance(0.8) ? "peer" : "none";
    const connection = new Connection(`c${connections.length}`, kind, client, server);
    const [near, far] = connection.sides;
    connections.push(connection);
    this.dial(near, errorMode);
    if (kind === "listener" || client === server || random.chance(0.5)) return;
    this.world.soon(() => connection.intact && this.dial(far, errorMode));
  }

  private dial(side: Side, errorMode: ErrorMode): void {
    const { connection, party } = side;
    const { listener, address } = this.doors.get(side.other.party)!;
    const clientId = this.world.connections.indexOf(connection);
    const target = connection.kind === "address" ? { address } : { port: listener.port, clientId };
    this.world.ledger.call({
      name: `${side.name} connect by ${connection.kind} to ${side.other.party.name}, mode ${errorMode}`,
      start: (signal) => party.worker.connect({ ...target, errorMode, signal }),
      mayFail: side.mayFail,
      abortable: connection.kind === "listener" && this.world.random.chance(0.3),
      onAbort: () => connection.harms++,
      onValue: (endpoint) => this.adopt(side, endpoint),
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
    this.adopt(this.sideByAddress(party, client)!, endpoint);
    this.world.interject();
  }

  /** Two parties have one such connection at most, since nothing tells a second from the first. */
  private sideByAddress(party: Party, peer: Party): Side | undefined {
    return party.sides.find(
      ({ connection, other }) => connection.kind === "address" && other.party === peer,
    );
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
    ledger.call({ ...common, name: `${name} ready`, start: () => endpoint.ready });
    ledger.call({
      ...common,
      name: `${name} closed`,
      start: () => endpoint.closed,
      mayWait: () => true,
      onValue({ error }) {
        side.ended = true;
        ledger.note(`${name} ended: ${error?.message ?? "cleanly"}`);
        ledger.check(!connection.intact, `${name} ended for no reason: ${error?.message}`);
        if (error) ledger.checkError(name, error);
      },
    });
  }
}
