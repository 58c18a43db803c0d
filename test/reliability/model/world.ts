import type { UcxError } from "../../../src/base/errors.js";
import type { Endpoint } from "../../../src/worker/endpoint.js";
import type { WorkerSettings } from "../../../src/worker/options.js";
import type { Worker } from "../../../src/worker/worker.js";
import type { Random } from "../../support/simulation/random.js";
import type { Simulation } from "../../support/simulation/simulation.js";
import { CallerBuffer, same } from "./contents.js";
import type { Call, Ledger } from "./ledger.js";

/** A worker, and what the model knows of it. */
export class Party {
  closed = false;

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

  /** No two messages to a worker are equally long, so even a truncated one says which it was. */
  uniqueLength(wanted: number): number {
    while (this.lengths.has(wanted)) wanted++;
    this.lengths.add(wanted);
    return wanted;
  }
}

export class Connection {
  /** Closes and lasting faults. After one of those, operations may fail and messages may be lost. */
  harms = 0;
  /** One side's endpoint ended before wireup had paired it, so the other's found a new partner. */
  replaced = false;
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

  /** In native's handshake by address, a message can arrive before its sender has said who it is. */
  get mayBeAnonymous(): boolean {
    return this.kind === "address" && this.sides.some(({ party }) => !party.settings.extensions);
  }
}

/** Something sent that the peer's user is to get. */
export interface Shipment {
  readonly from: Side;
  readonly call: Call;
  /** Its data travels without waiting for a match. */
  readonly eager: boolean;
  /** A flush or a close has vouched for it. */
  confirmed: boolean;
  /** Checks what must be true at that very moment. */
  readonly onConfirmed?: () => void;
}

/** One end of a connection. */
export class Side {
  endpoint: Endpoint | undefined = undefined;
  ended = false;
  closedHere = false;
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

  get open(): boolean {
    return !this.ended && !this.closedHere && !this.party.closed;
  }

  ship(call: Call, eager: boolean, onConfirmed?: () => void): Shipment {
    const shipment = { from: this, call, eager, confirmed: false, onConfirmed };
    this.shipments.push(shipment);
    return shipment;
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
      endpoint === this.endpoint || connection.replaced || (!this.endpoint && !connection.intact)
    );
  }
}

/** Whether ucxjs owes the receiver this shipment. */
export function isOwed({ from, call, confirmed }: Shipment): boolean {
  return (
    call.state === "resolved" && !from.other.party.closed && (confirmed || from.connection.intact)
  );
}

/** One kind of traffic: it makes calls, and knows what must come of them. */
export interface Traffic {
  /** Makes a random call on the side, which has an endpoint. */
  act(side: Side, endpoint: Endpoint): void;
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
  private readonly finalChecks: (() => void)[] = [];

  constructor(
    readonly simulation: Simulation,
    readonly ledger: Ledger,
    readonly unit: number,
  ) {
    this.random = simulation.random;
  }

  get sides(): Side[] {
    return this.connections.flatMap(({ sides }) => sides);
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

  private checkAtEnd(holds: () => boolean, otherwise: string): void {
    this.finalChecks.push(() => this.ledger.check(holds(), otherwise));
  }

  /** Only long shared buffers are lent to another thread. */
  private buffer(length: number): CallerBuffer {
    return new CallerBuffer(this.random, length, length > 100_000 && this.random.chance(0.6));
  }
}
