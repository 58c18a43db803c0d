import { addU64, type U64 } from "../../base/u64.js";
import type { Peer } from "../peer/peer.js";
import type { Loan, Loans } from "../transfer/loans.js";
import { FrameId } from "../wire/frame-ids.js";
import type { Sharing } from "./sharing.js";

/** The gets and atomics to one peer that are sent and not yet answered. */
export class Replies {
  private count = 0;

  get due(): boolean {
    return this.count > 0;
  }

  expect(): void {
    this.count++;
  }

  receive(): void {
    this.count--;
  }
}

/** A peer's region, as its initiator sees it. */
export class RemoteRegion {
  private loan: Loan | undefined = undefined;

  constructor(
    readonly peer: Peer,
    private readonly address: U64,
    readonly replies: Replies,
    private readonly loans: Loans,
    private readonly sharing: Sharing,
  ) {}

  /** Whether the owner is a thread that may have lent us the region. */
  get mayBeLent(): boolean {
    return this.loans.possible;
  }

  addressOf(offset: number): U64 {
    return addU64(this.address, offset);
  }

  /**
   * Starts a direct access, if the owner has lent us the region; `leave` must follow. In any doubt
   * the access is emulated instead, so that the owner's checks are the only ones that refuse.
   */
  enter(end: number, access: "read" | "write"): Loan | undefined {
    // A direct access must not overtake an emulated one.
    if (!this.mayBeLent || this.replies.due || this.peer.ledger.awaitsCompletions) return undefined;
    const loan = (this.loan ??= this.sharing.borrow(this.peer, this.address));
    if (!loan || end > loan.bytes.length || (access === "write" && loan.readOnly)) return undefined;
    return loan.enter() ? loan : undefined;
  }

  /** Tells the owner of a direct write, for `changed()`. No flush waits for this. */
  reportWrite(loan: Loan): void {
    const lane = loan.markWritten() ? this.peer.answerLane() : undefined;
    lane?.begin(FrameId.RegionWritten, 8).u64(this.address);
    lane?.commitAnswer();
  }
}
