import type { Endpoint, UcxError, Worker, WorkerSettings } from "../../../src/public.js";
import type { Random } from "../../support/simulation/random.js";
import type { Simulation } from "../../support/simulation/simulation.js";
import { CallerBuffer, same } from "./contents.js";
import type { Ledger } from "./ledger.js";
import type { Shipment } from "./shipments.js";

/** A worker, and what the model knows of it. */
export class Party {
  closed = false;
  /** Its close was forced or aborted. */
  forced = false;
  readonly sides: Side[] = [];
  readonly settings: WorkerSettings;
  private readonly lengths = new Set<number>();

  constructor(
    readonly name: string,
    readonly worker: Worker,
  ) {
    this.settings = worker.info().settings;
  }

  get undisturbed(): boolean {
    return !this.closed && this.sides.every(({ connection }) => connection.intact);
  }

  /** Its limits are beyond a run's reach, so no tag or active message to it waits for credit. */
  get roomy(): boolean {
    const { maxUnexpectedBytes, maxAmBacklogBytes, maxUnexpectedMessages } = this.settings.limits;
    const { maxWorkerBytes } = this.settings.limits;
    return (
      Math.min(maxUnexpectedBytes, maxAmBacklogBytes, maxWorkerBytes) > 2 ** 24 &&
      maxUnexpectedMessages > 999
    );
  }

  /**
   * No two messages to a worker are equally long, so even a truncated one says which it was. One
   * that may grow by up to `slack` keeps all those lengths to itself.
   */
  uniqueLength(wanted: number, slack = 0): number {
    for (let length = wanted; length <= wanted + slack; length++)
      if (this.lengths.has(length)) wanted = length + 1;
    for (let length = wanted; length <= wanted + slack; length++) this.lengths.add(length);
    return wanted;
  }
}

export class Connection {
  /** Closes and lasting faults. After one of those, operations may fail and messages may be lost. */
  harms = 0;
  /** One side's endpoint ended before wireup had paired it, so the other's found a new partner. */
  replaced = false;
  /** Its messages may come in on another native connection by address between the same workers. */
  entangled = false;
  readonly sides: readonly [Side, Side];

  constructor(
    readonly name: string,
    readonly kind: "listener" | "address",
    client: Party,
    server: Party,
  ) {
    this.sides = [new Side(this, client, 0), new Side(this, server, 1)];
  }

  get intact(): boolean {
    return this.harms === 0;
  }

  /** Whether it speaks UCX's own protocol. */
  get native(): boolean {
    return this.sides.some(({ party }) => !party.settings.extensions);
  }

  /** In native's handshake by address, a message can arrive before its sender has said who it is. */
  get mayBeAnonymous(): boolean {
    return this.kind === "address" && this.native;
  }
}

/** One end of a connection. */
export class Side {
  endpoint: Endpoint | undefined = undefined;
  ready = false;
  ended = false;
  /** It ended with an error, or by a close that was forced or aborted. */
  broken = false;
  closedHere = false;
  forced = false;
  /** What its worker was warned of since the connection was first harmed. */
  readonly warnings: UcxError[] = [];
  readonly shipments: Shipment[] = [];
  readonly name: string;

  constructor(
    readonly connection: Connection,
    readonly party: Party,
    private readonly index: 0 | 1,
  ) {
    this.name = `${party.name}.${connection.name}`;
    party.sides.push(this);
  }

  /** An endpoint that is joined to its own worker by address is its own partner. */
  get other(): Side {
    const [client, server] = this.connection.sides;
    if (this.connection.kind === "address" && client.party === server.party) return this;
    return this.index === 0 ? server : client;
  }

  get state(): Endpoint["state"] | undefined {
    return this.endpoint?.state;
  }

  get open(): boolean {
    return !this.ended && !this.closedHere && !this.party.closed;
  }

  /** Its program has had no sign that anything was lost, but for a send's own promise. */
  get endedQuietly(): boolean {
    const warned = this.warnings.some((warning) => this.isSubjectOf(warning));
    return this.ended && !this.broken && !warned && !this.connection.replaced;
  }

  isSubjectOf({ message }: UcxError): boolean {
    return this.endpoint !== undefined && message.startsWith(this.endpoint.name);
  }

  readonly mayFail = (): boolean => !this.connection.intact;

  /** As `mayFail`, for a message that may be too long for its receiver. */
  mayFailSending(length: number): (error: UcxError) => boolean {
    const tooLong = length > this.other.party.settings.limits.maxMessageBytes;
    return (error) => this.mayFail() || (tooLong && error.code === "UCS_ERR_EXCEEDS_LIMIT");
  }

  /** Whether a message may name this endpoint as the one that it came in on. */
  isNamedBy(endpoint: Endpoint | undefined): boolean {
    const { connection } = this;
    if (!endpoint) return connection.mayBeAnonymous;
    return (
      endpoint === this.endpoint ||
      connection.replaced ||
      (!connection.intact && (!this.endpoint || connection.entangled))
    );
  }

  /** Whether what was sent to `side` may come in on this one. */
  standsFor(side: Side): boolean {
    const entangled = this.connection.entangled && side.connection.entangled;
    return (
      side === this ||
      (entangled && side.party === this.party && side.other.party === this.other.party)
    );
  }
}

/** One kind of traffic: it makes calls, and knows what must come of them. */
export interface Traffic {
  /** Makes a random call on the side, which has an endpoint. */
  act(side: Side, endpoint: Endpoint): void;
  /** Makes a random call that sends something. */
  send(side: Side, endpoint: Endpoint): void;
  /** Sends `count` large messages of one kind; if `toHandler`, the peer has a handler for them. */
  burst?(side: Side, endpoint: Endpoint, count: number, toHandler: boolean): void;
  /** From now on consumes whatever arrives at the party. */
  drain(party: Party): void;
  verify(): void;
}

export class World {
  readonly parties: Party[] = [];
  readonly connections: Connection[] = [];
  readonly random: Random;
  /** Called from inside handlers, where a program may make any call, closing included. */
  interject = (): void => undefined;
  /** The faults have stopped, and so have the calls that make new work. */
  calm = false;
  /** All that was sent has been flushed and consumed. */
  isSettled = false;
  private moments = 0;
  private readonly finalChecks: (() => void)[] = [];

  constructor(
    readonly simulation: Simulation,
    readonly ledger: Ledger,
    readonly unit: number,
  ) {
    this.random = simulation.random;
    // A worker that is out of memory may refuse a peer, or have no room for an aborted send's copy.
    ledger.onError = ({ message }) => {
      if (!/left no room|departed peers are over/.test(message)) return;
      for (const { connection, party } of this.sides)
        if (party.settings.limits.maxWorkerBytes < 2 ** 24) connection.harms++;
    };
    ledger.aborts.mayLackRoom = (call) =>
      this.sides.some(
        ({ name, party }) =>
          party.settings.limits.maxWorkerBytes < 2 ** 24 &&
          new RegExp(`^${name} (\\w+Send|put)`).test(call.name),
      );
  }

  get sides(): Side[] {
    return this.connections.flatMap(({ sides }) => sides);
  }

  /** A number above all that it gave before, which orders events that share a time. */
  moment(): number {
    return ++this.moments;
  }

  isFrozen({ worker }: Party): boolean {
    return this.simulation.threadOf(worker).frozen;
  }

  /** At or over every finite rendezvous threshold. */
  largeLength(): number {
    return this.random.between(4 * this.unit, 6 * this.unit);
  }

  /** Mostly near a multiple of the unit, where frames and thresholds end. */
  someLength(): number {
    const { random, unit } = this;
    if (random.chance(0.3)) return random.magnitude(unit) - 1;
    if (random.chance(0.5)) return random.between(0, 10 * unit);
    return random.between(1, 4) * unit - random.between(-1, 41);
  }

  /** Runs `action` now, or after a little while. */
  soon(action: () => void): void {
    if (this.random.chance(0.4)) action();
    else this.simulation.clock.after(this.random.magnitude(2000) / 100, action);
  }

  source(content: Uint8Array): CallerBuffer {
    const buffer = this.buffer(content.length);
    buffer.bytes.set(content);
    return buffer;
  }

  /** A buffer to receive into. It is checked for later writes at the end. */
  target(name: string, length: number): CallerBuffer {
    const buffer = this.buffer(length);
    this.checkAtEnd(() => buffer.untouched, `${name} had its buffer written after it settled`);
    return buffer;
  }

  /** Checks received bytes: those in `into` now, and those that ucxjs allocated at the end too. */
  checkReceived(name: string, data: Uint8Array, expected: Uint8Array, into?: CallerBuffer): void {
    const { ledger } = this;
    ledger.check(same(data, expected), `${name} got the wrong bytes`);
    if (into) {
      ledger.check(
        same(into.bytes.subarray(0, data.length), expected),
        `${name} did not fill its buffer`,
      );
    } else {
      ledger.check(data.byteOffset % 8 === 0, `${name} got unaligned bytes`);
      this.checkAtEnd(() => same(data, expected), `${name} had its bytes changed afterwards`);
    }
  }

  /** A message can be delivered just before `connect` gives out its endpoint. */
  checkEndpoint(name: string, side: Side, endpoint: Endpoint | undefined): void {
    this.checkAtEnd(() => side.isNamedBy(endpoint), `${name} got the wrong endpoint`);
  }

  runFinalChecks(): void {
    for (const check of this.finalChecks) check();
  }

  checkAtEnd(holds: () => boolean, otherwise: string): void {
    this.finalChecks.push(() => this.ledger.check(holds(), otherwise));
  }

  /** Only long shared buffers are lent to another thread. */
  private buffer(length: number): CallerBuffer {
    return new CallerBuffer(this.random, length, length > 100_000 && this.random.chance(0.6));
  }
}
