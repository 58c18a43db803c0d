import type { Linked } from "../../base/list.js";
import { toU64, TWO_POW_32, U64_MAX, type U64 } from "../../base/u64.js";
import type { Peer } from "../peer/peer.js";

/** Which keys a receive takes. A key is a tag, or an active message's id. */
export interface Pattern {
  readonly key: U64;
  /** The bits that must agree. Undefined is all of them. */
  readonly mask: bigint | undefined;
}

/** Two keys agree under a mask if this makes them equal. */
export function masked(key: U64, mask: bigint | undefined): U64 {
  return mask === undefined ? key : applyMask(key, mask);
}

/** Whether some key matches both patterns. */
export function overlaps(a: Pattern, b: Pattern): boolean {
  return ((BigInt(a.key) ^ BigInt(b.key)) & (a.mask ?? U64_MAX) & (b.mask ?? U64_MAX)) === 0n;
}

/** The halves of the last mask. A search applies one mask to many keys, and bigints allocate. */
const last = { mask: 0n, low: 0, high: 0 };

function applyMask(key: U64, mask: bigint): U64 {
  if (typeof key === "bigint") return toU64(key & mask);
  if (mask !== last.mask) {
    last.mask = mask;
    last.low = Number(BigInt.asIntN(32, mask));
    last.high = Number(BigInt.asIntN(32, mask >> 32n));
  }
  return ((key / TWO_POW_32) & last.high) * TWO_POW_32 + ((key & last.low) >>> 0);
}

/** An entry of a `MessageQueue`: one message, or several small ones with the same sender and key. */
export interface Waiting<Self> extends Linked<Self> {
  readonly peer: Peer;
  readonly key: U64;
  /** The place of its first message in the order of arrival. */
  readonly order: number;
  /** The length of its first message. */
  readonly length: number;
  /** Whether its first message can be taken now. */
  readonly ready: boolean;
}
