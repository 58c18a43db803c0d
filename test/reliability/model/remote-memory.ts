import type { Endpoint, MemoryRegion, RemoteMemory, UcxError } from "../../../src/public.js";
import { isScribbled, same, scribble, someContent, startsWith } from "./contents.js";
import type { Call, CallPlan } from "./ledger.js";
import { isOwedByCleanEnds, ship, type Shipment } from "./shipments.js";
import type { Side, Traffic, World } from "./world.js";

const COUNTER_BYTES = 8;
const MAX_ATOMICS = 30;

/** A region that only one side uses. Each put has a range to itself, and each atomic adds its own bit. */
interface Target {
  readonly side: Side;
  readonly region: MemoryRegion;
  /** The region's memory, and once it is unmapped, a copy of how it was left. */
  bytes: Uint8Array;
  mapped: boolean;
  readonly initial: Uint8Array;
  readonly remote: RemoteMemory;
  readonly atomics: Call[];
  readonly gets: Call[];
  readonly writes: { readonly shipment: Shipment; readonly applied: () => boolean }[];
  used: number;
}

/** Fences order accesses, a flush applies them, and nothing else in a region changes. */
export class MemoryTraffic implements Traffic {
  private readonly targets: Target[] = [];
  private readonly current = new Map<Side, Target>();
  private readonly unmapChance: number;

  constructor(private readonly world: World) {
    this.unmapChance = world.random.pick([0, 0, 0.15]);
  }

  act(side: Side, endpoint: Endpoint): void {
    const target = this.current.get(side);
    if (target?.mapped && this.world.random.chance(this.unmapChance)) this.unmap(target);
    else this.send(side, endpoint);
  }

  send(side: Side, endpoint: Endpoint): void {
    const { random } = this.world;
    const target = this.current.get(side) ?? this.map(side, endpoint);
    if (!target) return;
    // A refused access ends its endpoint.
    if (!target.mapped) side.connection.harms++;
    if (random.chance(0.4)) {
      if (random.chance(0.5)) endpoint.fence();
      if (target.atomics.length < MAX_ATOMICS) this.add(side, target);
      return;
    }
    const offset = target.used;
    const length = Math.min(this.world.someLength(), target.bytes.length - offset);
    const before = target.initial.subarray(offset, offset + length);
    const content = someContent(random, length);
    target.used += length;
    if (random.chance(0.4)) {
      this.get(side, target, offset, length, () => before);
      endpoint.fence();
    }
    const put = this.put(side, target, offset, content);
    if (random.chance(0.6)) return;
    endpoint.fence();
    this.get(side, target, offset, length, (data) =>
      put.state !== "resolved" && same(data, before) ? before : content,
    );
  }

  drain(): void {
    // A target's worker serves accesses by itself.
  }

  verify(): void {
    const { ledger } = this.world;
    for (const { side, bytes, initial, used, writes } of this.targets) {
      const intact = same(bytes.subarray(used), initial.subarray(used));
      ledger.check(intact, `${side.name} wrote outside its puts`);
      for (const { shipment, applied } of writes) {
        shipment.arrived = applied();
        if (!shipment.arrived && isOwedByCleanEnds(shipment))
          ledger.check(false, `${shipment.call.name} was not applied, though both ends were clean`);
      }
    }
  }

  private map(side: Side, endpoint: Endpoint): Target | undefined {
    const { random, unit } = this.world;
    const { party } = side.other;
    if (party.closed) return undefined;
    const initial = someContent(random, Math.min(24 * unit, 400_000));
    const bytes = new Uint8Array(
      new (random.chance(0.5) ? SharedArrayBuffer : ArrayBuffer)(initial.length),
    );
    bytes.set(initial.subarray(COUNTER_BYTES), COUNTER_BYTES);
    const region = party.worker.mapMemory(bytes);
    const remote = endpoint.remoteMemory(region);
    const history = { atomics: [], gets: [], writes: [], used: COUNTER_BYTES };
    const target = { side, region, bytes, mapped: true, initial, remote, ...history };
    this.targets.push(target);
    this.current.set(side, target);
    return target;
  }

  private unmap(target: Target): void {
    const { world } = this;
    const { side, region, bytes, gets, writes } = target;
    const name = `${side.other.name} unmap`;
    const idle =
      gets.every(({ state }) => state === "resolved") &&
      writes.every(({ shipment }) => shipment.confirmed && shipment.call.state === "resolved");
    if (!idle) side.connection.harms++;
    target.mapped = false;
    if (world.random.chance(0.5)) this.current.delete(side);
    world.ledger.excuses.push((error) => refusesAccessTo(region, error));
    world.ledger.call({
      name,
      start: () => region.unmap(),
      mayFail: () => false,
      abortable: false,
      onValue() {
        target.bytes = bytes.slice();
        scribble(bytes);
        world.checkAtEnd(() => isScribbled(bytes), `${name} was followed by a write`);
      },
    });
  }

  /** Makes a put or an atomic, which a flush must find `applied`. */
  private write<T>(
    { side, writes }: Target,
    applied: () => boolean,
    plan: Omit<CallPlan<T>, "mayFail">,
  ): Call {
    const { world } = this;
    const onConfirmed = (): void =>
      world.ledger.check(applied(), `${plan.name} was flushed, but not applied`);
    const shipment = ship(world, side, { eager: true, onConfirmed }, plan);
    writes.push({ shipment, applied });
    return shipment.call;
  }

  private put(side: Side, target: Target, offset: number, content: Uint8Array): Call {
    const buffer = this.world.source(content);
    const applied = (): boolean => startsWith(target.bytes.subarray(offset), content);
    return this.write(target, applied, {
      name: `${side.name} put of ${content.length} at ${offset}`,
      start: (signal) => target.remote.put(offset, buffer.data, { signal }),
      buffer,
    });
  }

  private get(
    side: Side,
    { remote, gets }: Target,
    offset: number,
    length: number,
    expected: (data: Uint8Array) => Uint8Array,
  ): void {
    const { world } = this;
    const name = `${side.name} get of ${length} at ${offset}`;
    const buffer = world.random.chance(0.5) ? world.target(name, length) : undefined;
    const tooLong = !buffer && length > side.party.settings.limits.maxMessageBytes;
    const call = world.ledger.call({
      name,
      buffer,
      start: (signal) => remote.get(offset, buffer?.data ?? length, { signal }),
      mayFail: () => tooLong || side.mayFail(),
      onValue: (data) => world.checkReceived(name, data, expected(data), buffer),
    });
    gets.push(call);
  }

  private add(side: Side, target: Target): void {
    const { remote, atomics } = target;
    const { ledger, random } = this.world;
    const earlier = [...atomics];
    const bit = 2 ** earlier.length;
    const options = { fetch: random.chance(0.6) };
    const [op, wide] = [random.pick(["add", "or", "xor"] as const), random.chance(0.5)];
    const applied = (): boolean => (new Uint32Array(target.bytes.buffer, 0, 1)[0] & bit) !== 0;
    const call = this.write<number | bigint | undefined>(target, applied, {
      name: `${side.name} atomic ${op} ${bit}, fetch ${options.fetch}`,
      start: (signal) =>
        wide
          ? remote.atomic64(op, 0, bit, { ...options, signal })
          : remote.atomic32(op, 0, bit, { ...options, signal }),
      onValue(value) {
        if (!options.fetch) return;
        const old = Number(value);
        const sawEarlier = earlier.every(
          ({ state }, index) => state !== "resolved" || (old >> index) & 1,
        );
        ledger.check(old < bit && sawEarlier, `${call.name} fetched ${old}`);
      },
    });
    atomics.push(call);
  }
}

function refusesAccessTo({ address, length }: MemoryRegion, { message }: UcxError): boolean {
  const [, at] = /remote access refused: .*?(0x[\da-f]+)/.exec(message) ?? [];
  return at !== undefined && BigInt(at) >= address && BigInt(at) <= address + BigInt(length);
}
