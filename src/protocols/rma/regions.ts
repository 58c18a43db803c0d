import { isShared } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { Waiter } from "../../base/operation.js";
import { randomId, type RandomSource, type Scheduler } from "../../base/scheduler.js";
import { hex } from "../../base/text.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { Loans } from "../transfer/loans.js";

/** An address agrees with its bytes' place in their buffer up to this alignment. */
const ALIGNMENT = 4096;

/** Memory that peers may reach. Its address is a random token, and no pointer. */
export class Region {
  private open = true;
  readonly length: number;
  private readonly waiters = new Set<Waiter<undefined>>();

  constructor(
    readonly address: number,
    readonly bytes: Uint8Array,
    readonly readOnly: boolean,
  ) {
    this.length = bytes.length;
  }

  get mapped(): boolean {
    return this.open;
  }

  changed(scheduler: Scheduler, signal: AbortSignal | undefined): Promise<undefined> {
    const change = new Waiter(this.waiters);
    if (this.mapped) this.waiters.add(change);
    else change.reject(unmappedError());
    return change.promise(scheduler, signal);
  }

  onWritten(): void {
    if (this.waiters.size === 0) return;
    for (const waiter of this.waiters) waiter.resolve(undefined);
    this.waiters.clear();
  }

  close(): void {
    this.open = false;
    for (const waiter of this.waiters) waiter.abort(unmappedError());
  }

  /** For an access that goes on over several steps. */
  assertMapped(): void {
    if (!this.mapped)
      throw accessError(`the region at ${hex(this.address)} was unmapped during an access`);
  }
}

function unmappedError(): UcxError {
  return new UcxError("UCS_ERR_CANCELED", "the region is unmapped");
}

export function accessError(message: string): UcxError {
  return new UcxError("UCS_ERR_INVALID_ADDR", `remote access refused: ${message}`);
}

/** A worker's mapped regions, sorted by address. */
export class RegionTable {
  private readonly regions: Region[] = [];
  private readonly borrowers = new Set<Loans>();

  constructor(private readonly random: RandomSource) {}

  get size(): number {
    return this.regions.length;
  }

  map(bytes: Uint8Array, readOnly: boolean): Region {
    const region = new Region(this.freeAddress(bytes), bytes, readOnly);
    this.regions.splice(this.countUpTo(region.address), 0, region);
    for (const loans of this.borrowers) lend(region, loans);
    return region;
  }

  unmap(region: Region): void {
    if (!region.mapped) return;
    this.regions.splice(this.countUpTo(region.address) - 1, 1);
    region.close();
    for (const loans of this.borrowers) loans.recall(region.address);
  }

  unmapAll(): void {
    for (const region of [...this.regions].reverse()) this.unmap(region);
  }

  /** A busy thread cannot hand over a buffer, so shared regions are lent before they are wanted. */
  lendTo(loans: Loans): void {
    this.borrowers.add(loans);
    for (const region of this.regions) lend(region, loans);
  }

  stopLending(loans: Loans): void {
    this.borrowers.delete(loans);
  }

  find(address: U64): Region | undefined {
    return typeof address === "number" ? this.regions[this.countUpTo(address) - 1] : undefined;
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
      const below = this.regions[this.countUpTo(address + bytes.length + ALIGNMENT) - 1];
      if (!below || below.address + below.length + ALIGNMENT < address) return address;
    }
  }

  private countUpTo(address: number): number {
    let [low, high] = [0, this.regions.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.regions[middle]?.address ?? Infinity) <= address) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

function lend(region: Region, loans: Loans): void {
  if (isShared(region.bytes)) loans.lend(region.address, region.bytes, region.readOnly);
}
