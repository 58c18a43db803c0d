import { isShared } from "../../base/bytes.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { SideChannel } from "../../transports/pipe.js";

/** From here one copy fewer is worth the message that hands a shared buffer to the other thread. */
const MIN_LOAN_BYTES = 128 * 1024;
/** How much is copied to or from a loan in one step. */
export const LOAN_STEP_BYTES = 2 * 1024 * 1024;

const RECALLED = 0;
const IN_USE = 1;
const WRITTEN = 2;
/** An access takes microseconds. Only a thread that was terminated during one never leaves. */
const MAX_RECALL_WAIT_MS = 1000;

/** Shared memory that another thread may use directly, until its owner recalls it. */
export class Loan {
  constructor(
    readonly bytes: Uint8Array,
    readonly readOnly: boolean,
    readonly flags: Int32Array = new Int32Array(new SharedArrayBuffer(12)),
  ) {}

  get inUse(): boolean {
    return Atomics.load(this.flags, IN_USE) !== 0;
  }

  /** Borrower: starts an access, unless the loan is recalled. `leave` must follow. */
  enter(): boolean {
    Atomics.store(this.flags, IN_USE, 1);
    if (Atomics.load(this.flags, RECALLED) === 0) return true;
    this.leave();
    return false;
  }

  leave(): void {
    Atomics.store(this.flags, IN_USE, 0);
  }

  /** Borrower: notes a write, and gives whether the owner has yet to be told of one. */
  markWritten(): boolean {
    return Atomics.exchange(this.flags, WRITTEN, 1) === 0;
  }

  clearWritten(): void {
    Atomics.store(this.flags, WRITTEN, 0);
  }

  /** Owner: no access starts after this. */
  recall(): void {
    Atomics.store(this.flags, RECALLED, 1);
  }

  /** Owner: blocks until the access in progress, if any, is over. */
  awaitReturn(): void {
    const stepMs = 0.05;
    for (let waited = 0; waited < MAX_RECALL_WAIT_MS; waited += stepMs) {
      if (Atomics.wait(this.flags, IN_USE, 1, stepMs) !== "timed-out") return;
    }
  }
}

interface LoanNote {
  readonly key: U64;
  readonly loan?: Pick<Loan, "bytes" | "readOnly" | "flags">;
}

/** The loans between two threads, in both directions. A key is a request id or a region's address. */
export class Loans {
  private readonly lent = new Map<U64, Loan>();
  private readonly borrowed = new Map<U64, Loan>();
  private channel: SideChannel | undefined = undefined;
  private lane: Lane | undefined = undefined;

  /** Whether the peer is a thread that memory can be lent to. */
  get possible(): boolean {
    return this.channel !== undefined;
  }

  open(lane: Lane): void {
    this.lane = lane;
    this.channel = lane.pipe.sideChannel;
    this.channel?.listen((note) => {
      const { key, loan } = note as LoanNote;
      if (loan) this.borrowed.set(key, new Loan(loan.bytes, loan.readOnly, loan.flags));
      else this.borrowed.delete(key);
    });
  }

  /** Whether a message in this buffer had better be lent than sent. */
  suits(bytes: Uint8Array | undefined, length: number): bytes is Uint8Array {
    return this.possible && bytes !== undefined && length >= MIN_LOAN_BYTES && isShared(bytes);
  }

  findLent(key: U64): Loan | undefined {
    return this.lent.get(key);
  }

  /** A borrower that is told the key afterwards is sure to find the loan. */
  lend(key: number, bytes: Uint8Array, readOnly: boolean): void {
    const loan = new Loan(bytes, readOnly);
    this.lent.set(key, loan);
    this.channel?.post({ key, loan: { bytes, readOnly, flags: loan.flags } } satisfies LoanNote);
  }

  /** Ends a loan, if there is one. The borrower does not touch the memory after this returns. */
  recall(key: U64): void {
    const loan = this.lent.get(key);
    if (!loan) return;
    this.lent.delete(key);
    loan.recall();
    // A thread that has died or closed the lane is in no access, whatever its flags say.
    if (this.lane?.closed) return;
    this.channel?.post({ key } satisfies LoanNote);
    loan.awaitReturn();
  }

  findBorrowed(key: U64): Loan | undefined {
    if (!this.borrowed.has(key)) this.channel?.drain();
    return this.borrowed.get(key);
  }

  close(): void {
    this.channel = undefined;
    for (const key of this.lent.keys()) this.recall(key);
    this.borrowed.clear();
  }
}
