import type { U64 } from "../../base/u64.js";
import { masked, overlaps, type Pattern } from "../transfer/waiting.js";

/**
 * One peer's messages that a receive or a loop has matched, and may still give back. Meanwhile no receive
 * that matches a reserved message gets a later message, or the two would be delivered out of order.
 */
export class Reservations {
  /** The order of each receive's message, by its tag. */
  private readonly byTag = new Map<U64, number>();
  /** The order of the first message that each loop has been offered. */
  private readonly byLoop = new Map<Pattern, number>();
  /** Once a masked receive has had to wait, every message from this order on waits with it. */
  private heldFrom = Infinity;

  get isEmpty(): boolean {
    return this.byTag.size === 0 && this.byLoop.size === 0;
  }

  get hasReceives(): boolean {
    return this.byTag.size > 0;
  }

  has(tag: U64): boolean {
    return this.byTag.has(tag);
  }

  holdsAllFrom(order: number): boolean {
    return order >= this.heldFrom;
  }

  /** Whether `taker` has to wait for the message with this tag and order. */
  holdsBack(tag: U64, order: number, taker: Pattern | undefined): boolean {
    if (order >= this.heldFrom || this.byTag.has(tag)) return true;
    if (taker?.mask === undefined || !this.precedes(taker, order)) return false;
    this.heldFrom = order;
    return true;
  }

  add(tag: U64, order: number): void {
    this.byTag.set(tag, order);
  }

  addLoop(loop: Pattern, order: number): void {
    this.byLoop.set(loop, Math.min(order, this.byLoop.get(loop) ?? Infinity));
  }

  /** Like `deleteLoop`, gives the order from which all messages had been held back, or Infinity. */
  delete(tag: U64): number {
    this.byTag.delete(tag);
    return this.letGo();
  }

  deleteLoop(loop: Pattern): number {
    return this.byLoop.delete(loop) ? this.letGo() : Infinity;
  }

  private letGo(): number {
    const { heldFrom } = this;
    this.heldFrom = Infinity;
    return heldFrom;
  }

  private precedes(taker: Pattern, order: number): boolean {
    const wanted = masked(taker.key, taker.mask);
    for (const [tag, reserved] of this.byTag)
      if (reserved < order && masked(tag, taker.mask) === wanted) return true;
    for (const [loop, first] of this.byLoop)
      if (first < order && loop !== taker && overlaps(loop, taker)) return true;
    return false;
  }
}
