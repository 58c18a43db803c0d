import { malformed } from "../base/errors.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { Promisee, WorkerMemory } from "../protocols/peer/worker-memory.js";
import type { CallKind } from "../protocols/wire/frame-ids.js";
import { sendCredit } from "./framing.js";

export const OPENING_WINDOW = 64 * 1024;
const MAX_WINDOW = 4 * 1024 * 1024;

/** Memory that is kept for one peer, and counts against the worker's limit. */
export class Tally {
  #bytes = 0;

  constructor(private readonly memory: WorkerMemory) {}

  get bytes(): number {
    return this.#bytes;
  }

  add(bytes: number): void {
    this.#bytes += bytes;
    this.memory.addInUse(bytes);
  }
}

/**
 * Bounds what waits in one flow: a peer's requests, or the items of one stream. The sender may send a
 * message of any length while it has any credit, so none needs a rendezvous.
 */
export class Window implements Promisee {
  private size = OPENING_WINDOW;
  private held = 0;
  private open = true;

  constructor(
    private readonly peer: Peer,
    private readonly tally: Tally,
    private readonly kind: CallKind,
    private readonly id: number,
    /** What the sender has, or will have once our grants have arrived. */
    private credit: number,
  ) {}

  arrive(weight: number): void {
    if (this.credit <= 0) throw malformed("a message of a call was sent without credit");
    this.credit -= weight;
    this.held += weight;
    this.tally.add(weight);
  }

  /** After a message that is longer than the window, the next comes only on `refill`. */
  consume(weight: number): void {
    if (!this.open) return;
    this.held -= weight;
    this.tally.add(-weight);
    if (this.owed < this.size / 2) return;
    if (this.held === 0) this.resize();
    if (weight <= this.size) this.refill();
  }

  /** The receiver is ready for more. */
  refill(): void {
    const { owed } = this;
    if (owed < this.size / 2 || !this.open) return;
    this.credit += owed;
    sendCredit(this.peer, this.kind, this.id, owed);
  }

  /** What still waits is the program's to keep or to let go. */
  close(): void {
    this.open = false;
    this.tally.add(-this.held);
    this.held = 0;
    this.peer.host.memory.promise(this, 0);
  }

  recallIfIdle(): void {
    // It grows only while there is plenty, and leaves the rest to credit that can be recalled.
  }

  private get owed(): number {
    return this.size - this.held - this.credit;
  }

  /** The receiver keeps up, so the window is what holds the sender back. */
  private resize(): void {
    const { memory } = this.peer.host;
    const grown = memory.roomy ? Math.min(2 * this.size, MAX_WINDOW) : this.size;
    const size = memory.crowded ? OPENING_WINDOW : grown;
    if (size !== this.size && memory.promise(this, size - OPENING_WINDOW)) this.size = size;
  }
}
