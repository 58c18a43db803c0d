import { addU64, type U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import { FrameId } from "../frame-ids.js";
import type { Peer } from "../peer/peer.js";
import type { Loan } from "../transfer/loans.js";

/** A peer's region, as its initiator sees it. */
export class RemoteWindow {
  private loan: Loan | undefined = undefined;

  constructor(
    readonly peer: Peer,
    private readonly address: U64,
  ) {}

  addressOf(offset: number): U64 {
    return addU64(this.address, offset);
  }

  /**
   * Starts a direct access, if the owner has lent us the region; `leave` must follow. In any doubt
   * the access is emulated instead, so that the owner's checks are the only ones that refuse.
   */
  enter(end: number, access: "read" | "write"): Loan | undefined {
    const { loans, flusher, rmaReplies } = this.peer;
    // A direct access must not overtake an emulated one.
    if (!loans || rmaReplies > 0 || flusher.completionsSeen < flusher.completionsDue)
      return undefined;
    const loan = (this.loan ??= loans.find(this.address));
    if (!loan || end > loan.bytes.length || (access === "write" && loan.readOnly)) return undefined;
    return loan.enter() ? loan : undefined;
  }

  /** Tells the owner of a direct write, for `changed()`. No flush waits for this. */
  reportWrite(loan: Loan, lane: Lane): void {
    if (!loan.markWritten()) return;
    lane.begin(FrameId.RegionWritten, 8).u64(this.address);
    lane.commit();
  }
}
