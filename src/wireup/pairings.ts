import type { Peer } from "../protocols/peer/peer.js";
import { NO_SERIAL } from "./native/wireup-message.js";

/** Forgetting a worker that we have not dialled for so long costs only the pairing with it. */
const MAX_REMEMBERED_WORKERS = 65536;
/** The other side keeps its half of an ended pair only until it hears of the end. */
const MAX_REMEMBERED_ENDS = 4096;

function keyOf(uuid: bigint, serial: number): string {
  return `${uuid}:${serial}`;
}

function dropOldest(entries: Map<unknown, unknown> | Set<unknown>, most: number): void {
  if (entries.size > most) entries.delete(entries.keys().next().value);
}

/**
 * When two workers each connect to the other's address, the n-th endpoint on one side is the other
 * end of the n-th on the other, whichever came first. This is UCX's rule, and streams rely on it.
 */
export class Pairings {
  private readonly nextSerials = new Map<bigint, number>();
  private readonly peers = new Map<string, Peer>();
  /** Pairs that the other side began, and that have ended before our n-th dial. */
  private readonly ended = new Set<string>();

  /**
   * The serial number for our next dial. There is none if that pair has had its life already: the
   * other side may not know yet, and would take the dial for its old connection.
   */
  takeSerial(uuid: bigint): number {
    const serial = this.nextSerials.get(uuid) ?? 0;
    const key = keyOf(uuid, serial);
    this.nextSerials.delete(uuid);
    this.nextSerials.set(uuid, (serial + 1) % NO_SERIAL);
    dropOldest(this.nextSerials, MAX_REMEMBERED_WORKERS);
    return this.ended.delete(key) || this.peers.get(key)?.lifecycle.refusal ? NO_SERIAL : serial;
  }

  /** A peer that is closing pairs with nothing. */
  find(uuid: bigint, serial: number): Peer | undefined {
    const peer = this.findEvenIfClosing(uuid, serial);
    return peer?.lifecycle.refusal ? undefined : peer;
  }

  findEvenIfClosing(uuid: bigint, serial: number): Peer | undefined {
    const peer = this.peers.get(keyOf(uuid, serial));
    return peer?.ended ? undefined : peer;
  }

  add(uuid: bigint, serial: number, peer: Peer): void {
    if (serial === NO_SERIAL) return;
    const key = keyOf(uuid, serial);
    this.peers.set(key, peer);
    this.ended.delete(key);
    void peer.lifecycle.closed.then(() => {
      if (this.peers.get(key) !== peer) return;
      this.peers.delete(key);
      if (serial >= (this.nextSerials.get(uuid) ?? 0)) this.ended.add(key);
      dropOldest(this.ended, MAX_REMEMBERED_ENDS);
    });
  }
}
