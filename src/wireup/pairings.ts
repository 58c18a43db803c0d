import type { Peer } from "../protocols/peer/peer.js";

/** Serial numbers are 16 bits on the wire, and all ones means "none". */
const SERIALS = 0xffff;
/** Forgetting a worker that we have not dialled for so long costs only the pairing with it. */
const MAX_REMEMBERED_WORKERS = 65536;

/**
 * When two workers each connect to the other's address, the n-th endpoint on one side is the other
 * end of the n-th on the other, whichever came first. This is UCX's rule, and streams rely on it.
 */
export class Pairings {
  private readonly nextSerials = new Map<bigint, number>();
  private readonly peers = new Map<string, Peer>();

  takeSerial(uuid: bigint): number {
    const serial = this.nextSerials.get(uuid) ?? 0;
    this.nextSerials.delete(uuid);
    this.nextSerials.set(uuid, (serial + 1) % SERIALS);
    if (this.nextSerials.size > MAX_REMEMBERED_WORKERS) {
      const [oldest = uuid] = this.nextSerials.keys();
      this.nextSerials.delete(oldest);
    }
    return serial;
  }

  /** A peer that is closing pairs with nothing. */
  find(uuid: bigint, serial: number): Peer | undefined {
    const peer = this.findEvenIfClosing(uuid, serial);
    return peer?.refusal ? undefined : peer;
  }

  findEvenIfClosing(uuid: bigint, serial: number): Peer | undefined {
    const peer = this.peers.get(`${uuid}:${serial}`);
    return peer?.ended ? undefined : peer;
  }

  add(uuid: bigint, serial: number, peer: Peer): void {
    const key = `${uuid}:${serial}`;
    this.peers.set(key, peer);
    void peer.closed.promise.then(() => this.peers.get(key) === peer && this.peers.delete(key));
  }
}
