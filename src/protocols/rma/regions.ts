import { UcxError } from "../../base/errors.js";
import { DONE, Waiter } from "../../base/operation.js";
import { eachIn, runSteps, type ReadyQueue, type Steps } from "../../base/ready-queue.js";
import type { OperationHost } from "../../base/refs.js";
import { randomId, type RandomSource } from "../../base/scheduler.js";
import { hex } from "../../base/text.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";

/** An address agrees with its bytes' place in their buffer up to this alignment. */
const ALIGNMENT = 4096;
/** Addresses are random, so few regions ever share a stretch of this length. */
const ZONE_BYTES = 2 ** 28;

/** Memory that peers may reach. Its address is a random token, and no pointer. */
export class Region {
  private accessesEnded: Promise<void> | undefined = undefined;
  readonly length: number;
  private waiters = new Set<Waiter<undefined>>();

  constructor(
    readonly address: number,
    readonly bytes: Uint8Array,
    readonly readOnly: boolean,
    private readonly ready: ReadyQueue,
  ) {
    this.length = bytes.length;
  }

  get mapped(): boolean {
    return this.accessesEnded === undefined;
  }

  /** Once it is closed: resolves when no other thread touches it. */
  get free(): Promise<void> {
    return this.accessesEnded ?? DONE;
  }

  changed(host: OperationHost, signal: AbortSignal | undefined): Promise<undefined> {
    const change = new Waiter(this.waiters);
    if (this.mapped) this.waiters.add(change);
    else change.reject(unmappedError());
    return change.promise(host, signal);
  }

  onWritten(): void {
    if (this.waiters.size === 0) return;
    const waking = eachIn(this.waiters, (waiter) => waiter.resolve(undefined));
    // Whoever waits from now on does so for the next write.
    this.waiters = new Set();
    void runSteps(this.ready, waking);
  }

  /** No access starts after this. The steps fail those who wait for a change. */
  close(accessesEnded: Promise<void>): Steps {
    this.accessesEnded = accessesEnded;
    let error: UcxError | undefined;
    return eachIn(this.waiters, (waiter) => waiter.abort((error ??= unmappedError())));
  }

  /** For an access that goes on over several steps. */
  assertMapped(): void {
    const fate = !this.mapped ? "unmapped" : this.bytes.length < this.length && "transferred";
    if (fate) throw accessError(`the region at ${hex(this.address)} was ${fate} during an access`);
  }
}

function unmappedError(): UcxError {
  return new UcxError("UCS_ERR_CANCELED", "the region is unmapped");
}

export function accessError(message: string): UcxError {
  return new UcxError("UCS_ERR_INVALID_ADDR", `remote access refused: ${message}`);
}

function zonesOf(start: number, end: number): number[] {
  const first = Math.floor(start / ZONE_BYTES);
  return Array.from({ length: Math.floor(end / ZONE_BYTES) - first + 1 }, (_, at) => first + at);
}

/** A worker's mapped regions, by address. */
export class RegionTable {
  private readonly regions = new Set<Region>();
  private readonly byZone = new Map<number, Region[]>();

  constructor(
    private readonly random: RandomSource,
    private readonly ready: ReadyQueue,
  ) {}

  get all(): ReadonlySet<Region> {
    return this.regions;
  }

  add(bytes: Uint8Array, readOnly: boolean): Region {
    const region = new Region(this.freeAddress(bytes), bytes, readOnly, this.ready);
    this.regions.add(region);
    for (const zone of zonesOf(region.address, region.address + region.length))
      this.byZone.set(zone, [...this.inZone(zone), region]);
    return region;
  }

  remove(region: Region): void {
    this.regions.delete(region);
    for (const zone of zonesOf(region.address, region.address + region.length)) {
      const others = this.inZone(zone).filter((each) => each !== region);
      if (others.length > 0) this.byZone.set(zone, others);
      else this.byZone.delete(zone);
    }
  }

  /** The region that has this address inside it, or at its end. */
  find(address: U64): Region | undefined {
    if (typeof address !== "number") return undefined;
    for (const region of this.inZone(Math.floor(address / ZONE_BYTES)))
      if (address >= region.address && address <= region.address + region.length) return region;
    return undefined;
  }

  /** The region for an access by the peer on `lane`. Throws unless all of it is allowed. */
  authorize(lane: Lane, address: U64, length: number, access: "read" | "write"): Region {
    if (!lane.pipe.grantsMemory) throw accessError("this connection was not granted mapped memory");
    const region = this.find(address);
    // `bytes.length` falls to 0 if the owner transfers the buffer.
    if (
      !region ||
      Number(address) - region.address + length > Math.min(region.length, region.bytes.length)
    ) {
      throw accessError(`${length} bytes at ${hex(address)} are not inside a mapped region`);
    }
    if (access === "write" && region.readOnly)
      throw accessError(`the region at ${hex(address)} is read-only`);
    return region;
  }

  private freeAddress(bytes: Uint8Array): number {
    for (;;) {
      const draw = randomId(this.random);
      const address = draw - (draw % ALIGNMENT) + (bytes.byteOffset % ALIGNMENT);
      const [start, end] = [address - ALIGNMENT, address + bytes.length + ALIGNMENT];
      const near = zonesOf(start, end).flatMap((zone) => this.inZone(zone));
      if (near.every((other) => other.address > end || other.address + other.length < start))
        return address;
    }
  }

  private inZone(zone: number): readonly Region[] {
    return this.byZone.get(zone) ?? [];
  }
}
