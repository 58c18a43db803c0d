import type { U64 } from "../../base/u64.js";
import type { BodySink } from "../../transports/frame-parser.js";
import type { Peer } from "../peer/peer.js";
import { sinkFor, type Download } from "./pieces.js";

/** Above every mapped region. Each message gets a slot of addresses, as native adds offsets. */
const FIRST_ADDRESS = 1n << 62n;
const SLOT_BYTES = 2 ** 32;
const SLOTS = 2 ** 30;
/** A put is acknowledged, so a message shorter than this is cheaper in frames. */
const MIN_BYTES = 128 * 1024;

function slotAddress(slot: number): bigint {
  return FIRST_ADDRESS + BigInt(slot) * BigInt(SLOT_BYTES);
}

/**
 * Invented addresses for the rendezvous messages that native is to send as one put. A put's body is
 * read straight into its buffer, where frames are copied on both sides.
 */
export class PutTargets {
  private readonly byAddress = new Map<bigint, Download>();
  private opened = 0;

  /** Gives no address if the message had better come in frames. */
  open(download: Download): bigint | undefined {
    const { length } = download.assembly;
    if (!download.peer.profile.putsOnRequest || length < MIN_BYTES || length > SLOT_BYTES)
      return undefined;
    const address = slotAddress(this.opened++ % SLOTS);
    if (this.byAddress.has(address)) return undefined;
    this.byAddress.set(address, download);
    return address;
  }

  close(address: bigint): void {
    this.byAddress.delete(address);
  }

  /**
   * Takes a put's body, unless its address was never given out. A put for a receive that was aborted
   * is dropped, and is no fault.
   */
  sink(source: Peer, address: U64, length: number): BodySink | undefined {
    if (!source.routesById || typeof address === "number") return undefined;
    if (address < FIRST_ADDRESS || address >= slotAddress(Math.min(this.opened, SLOTS)))
      return undefined;
    const offset = address % BigInt(SLOT_BYTES);
    const download = this.byAddress.get(address - offset);
    return sinkFor(
      download && source.speaksFor(download.peer) ? download : undefined,
      Number(offset),
      length,
    );
  }
}
