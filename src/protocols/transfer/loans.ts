import { isShared } from "../../base/bytes.js";
import { eachIn, type Steps } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { SideChannel } from "../../transports/pipe.js";

/** From this length, saving a copy is worth the message that hands a shared buffer to the other thread. */
const MIN_LOAN_BYTES = 128 * 1024;
/** How much is copied to or from a loan in one step. */
export const LOAN_STEP_BYTES = 2 * 1024 * 1024;

const RECALLED = 0;
const IN_USE = 1;
const WRITTEN = 2;
export const FLAG_WORDS = 3;

export function createFlags(): Int32Array {
  return new Int32Array(new SharedArrayBuffer(FLAG_WORDS * 4));
}

/** Owner: no access starts after this. */
export function recall(flags: Int32Array): void {
  Atomics.store(flags, RECALLED, 1);
}

export function isRecalled(flags: Int32Array): boolean {
  return Atomics.load(flags, RECALLED) !== 0;
}

/** Owner: gives whether a write was noted. */
export function clearWritten(flags: Int32Array): boolean {
  return Atomics.exchange(flags, WRITTEN, 0) !== 0;
}

/**
 * Owner, after a recall: resolves when the borrower's access is over. Undefined if there is no access.
 * With a `serial`, only an access to that loan counts.
 */
export function accessEnded(
  gate: Int32Array,
  channel: SideChannel,
  serial?: number,
): Promise<void> | undefined {
  const current = Atomics.load(gate, IN_USE);
  if (current === 0 || current !== (serial ?? current)) return undefined;
  return channel.awaitPeer(() => Atomics.load(gate, IN_USE) !== current);
}

/** Shared memory that another thread may use directly, until its owner recalls it. */
export class Loan {
  constructor(
    readonly bytes: Uint8Array,
    readonly readOnly: boolean,
    private readonly flags: Int32Array,
    /** Where a loan has several borrowers: this borrower's flags, which hold `serial` during an access. */
    private readonly gate = flags,
    private readonly serial = 1,
  ) {}

  /** Starts an access, unless the loan is recalled. `leave` must follow. */
  enter(): boolean {
    Atomics.store(this.gate, IN_USE, this.serial);
    if (!isRecalled(this.flags) && !isRecalled(this.gate)) return true;
    this.leave();
    return false;
  }

  leave(): void {
    Atomics.store(this.gate, IN_USE, 0);
  }

  /** Notes a write, and gives whether the owner has yet to be told of one. */
  markWritten(): boolean {
    return Atomics.exchange(this.flags, WRITTEN, 1) === 0;
  }
}

interface LoanNote {
  /** Undefined in the notes that other protocols post on the side channel. */
  readonly key?: U64;
  readonly loan?: {
    readonly bytes: Uint8Array;
    readonly readOnly: boolean;
    readonly flags: Int32Array;
  };
}

/** The loans between two threads, in both directions. A key is a request id. */
export class Loans {
  /** The flags of each loan that we have made. */
  private readonly lent = new Map<U64, Int32Array>();
  private readonly borrowed = new Map<U64, Loan>();
  private channel: SideChannel | undefined = undefined;
  /** The end of the access that a recall last found under way. A thread is in one access at most. */
  private lastAccess: Promise<void> | undefined = undefined;

  /** Whether the peer is a thread that memory can be lent to. */
  get possible(): boolean {
    return this.channel !== undefined;
  }

  /** Resolves when the borrower has left all recalled memory. Undefined if it has already. */
  get returned(): Promise<void> | undefined {
    return this.lastAccess;
  }

  open(lane: Lane): void {
    this.channel = lane.pipe.sideChannel;
    this.channel?.listen((note) => {
      const { key, loan } = note as LoanNote;
      if (key === undefined) return;
      if (loan) this.borrowed.set(key, new Loan(loan.bytes, loan.readOnly, loan.flags));
      else this.borrowed.delete(key);
    });
  }

  /** Whether a message in this buffer had better be lent than sent. */
  suits(bytes: Uint8Array | undefined, length: number): bytes is Uint8Array {
    return this.possible && bytes !== undefined && length >= MIN_LOAN_BYTES && isShared(bytes);
  }

  hasLent(key: U64): boolean {
    return this.lent.has(key);
  }

  /** A borrower that is told the key afterwards is sure to find the loan. */
  lend(key: number, bytes: Uint8Array, readOnly: boolean): void {
    if (!this.channel) return;
    const flags = createFlags();
    this.lent.set(key, flags);
    this.channel.post({ key, loan: { bytes, readOnly, flags } } satisfies LoanNote);
  }

  /** Ends a loan, if there is one. The memory is free once `returned` says so. */
  recall(key: U64): void {
    const { channel } = this;
    const flags = this.lent.get(key);
    if (!flags || !channel) return;
    this.lent.delete(key);
    recall(flags);
    channel.post({ key } satisfies LoanNote);
    const access = accessEnded(flags, channel);
    if (!access) return;
    this.lastAccess = access;
    void access.then(() => {
      if (this.lastAccess === access) this.lastAccess = undefined;
    });
  }

  findBorrowed(key: U64): Loan | undefined {
    if (!this.borrowed.has(key)) this.channel?.drain();
    return this.borrowed.get(key);
  }

  *close(): Steps {
    yield* eachIn(this.lent.keys(), (key) => this.recall(key));
    this.channel = undefined;
    this.borrowed.clear();
  }
}
