import type { U64 } from "../../base/u64.js";
import type { BodySink } from "../../transports/frame-parser.js";
import type { Peer } from "../peer/peer.js";
import { sinkFor, type Download } from "./pieces.js";

/** Above every mapped region. Each message gets a slot of addresses, as native adds offsets. */
const FIRST_ADDRESS = 1n << 62n;
const SLOT_BYTES = 2 ** 32;
const SLOTS = 2 ** 30;
/** A put is acknowledged, which for less than this costs more than frames do. */
const MIN_BYTES = 128 * 1024;

export function isPutTarget(address: U64): address is bigint {
  return typeof address === "bigint" && address >= FIRST_ADDRESS;
}

/**
 * Invented addresses for the rendezvous messages that native is to send as one put. A put's body is
 * read straight into its buffer, where frames are copied on both sides.
 */
export class PutTargets {
  private readonly byAddress = new Map<bigint, Download>();
  private lastSlot = 0;

  /** Gives no address if the message had better come in frames. */
  open(download: Download): bigint | undefined {
    const { length } = download.assembly;
    if (!download.peer.putsOnRequest || length < MIN_BYTES || length > SLOT_BYTES) return undefined;
    this.lastSlot = (this.lastSlot + 1) % SLOTS;
    const address = FIRST_ADDRESS + BigInt(this.lastSlot) * BigInt(SLOT_BYTES);
    if (this.byAddress.has(address)) return undefined;
    this.byAddress.set(address, download);
    return address;
  }

  close(address: bigint): void {
    this.byAddress.delete(address);
  }

  /** Takes a put's body. One for a receive that was aborted is dropped, and is no fault. */
  sink(source: Peer, address: bigint, length: number): BodySink {
    const offset = address % BigInt(SLOT_BYTES);
    const download = this.byAddress.get(address - offset);
    return sinkFor(
      download && source.speaksFor(download.peer) ? download : undefined,
      Number(offset),
      length,
    );
  }
}
