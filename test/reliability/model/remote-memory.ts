import type { Endpoint } from "../../../src/worker/endpoint.js";
import type { RemoteMemory } from "../../../src/worker/memory.js";
import { same, someContent } from "./contents.js";
import type { Call } from "./ledger.js";
import type { Side, Traffic, World } from "./world.js";

const COUNTER_BYTES = 8;
const MAX_ATOMICS = 30;

/** A region that only one side uses. Each put has a range to itself, and each atomic adds its own bit. */
interface Target {
  readonly bytes: Uint8Array;
  readonly initial: Uint8Array;
  readonly remote: RemoteMemory;
  readonly atomics: Call[];
  used: number;
}

/** Fences order accesses, a flush applies them, and nothing else in a region changes. */
export class MemoryTraffic implements Traffic {
  private readonly targets = new Map<Side, Target>();

  constructor(private readonly world: World) {}

  act(side: Side, endpoint: Endpoint): void {
    const { random } = this.world;
    const target = this.targets.get(side) ?? this.map(side, endpoint);
    if (!target) return;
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
    for (const [side, { bytes, initial, used }] of this.targets) {
      const intact = same(bytes.subarray(used), initial.subarray(used));
      this.world.ledger.check(intact, `${side.name} wrote outside its puts`);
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
    const remote = endpoint.remoteMemory(party.worker.mapMemory(bytes));
    const target = { bytes, initial, remote, atomics: [], used: COUNTER_BYTES };
    this.targets.set(side, target);
    return target;
  }

  private put(side: Side, { remote, bytes }: Target, offset: number, content: Uint8Array): Call {
    const { ledger } = this.world;
    const buffer = this.world.source(content);
    const call = ledger.call({
      name: `${side.name} put of ${content.length} at ${offset}`,
      start: (signal) => remote.put(offset, buffer.data, { signal }),
      mayFail: side.mayFail,
      buffer,
    });
    side.ship(call, true, () => {
      const applied = same(bytes.subarray(offset, offset + content.length), content);
      ledger.check(applied, `${call.name} was flushed, but not applied`);
    });
    return call;
  }

  private get(
    side: Side,
    { remote }: Target,
    offset: number,
    length: number,
    expected: (data: Uint8Array) => Uint8Array,
  ): void {
    const { world } = this;
    const name = `${side.name} get of ${length} at ${offset}`;
    const buffer = world.random.chance(0.5) ? world.target(name, length) : undefined;
    const tooLong = !buffer && length > side.party.settings.limits.maxMessageBytes;
    world.ledger.call({
      name,
      buffer,
      start: (signal) => remote.get(offset, buffer?.data ?? length, { signal }),
      mayFail: () => tooLong || side.mayFail(),
      onValue: (data) => world.checkReceived(name, data, expected(data), buffer),
    });
  }

  private add(side: Side, { remote, bytes, atomics }: Target): void {
    const { ledger, random } = this.world;
    const earlier = [...atomics];
    const bit = 2 ** earlier.length;
    const options = { fetch: random.chance(0.6) };
    const [op, wide] = [random.pick(["add", "or", "xor"] as const), random.chance(0.5)];
    const call = ledger.call<number | bigint | undefined>({
      name: `${side.name} atomic ${op} ${bit}, fetch ${options.fetch}`,
      start: (signal) =>
        wide
          ? remote.atomic64(op, 0, bit, { ...options, signal })
          : remote.atomic32(op, 0, bit, { ...options, signal }),
      mayFail: side.mayFail,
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
    side.ship(call, true, () => {
      const [counter] = new Uint32Array(bytes.buffer, 0, 1);
      ledger.check((counter & bit) !== 0, `${call.name} was flushed, but not applied`);
    });
  }
}
