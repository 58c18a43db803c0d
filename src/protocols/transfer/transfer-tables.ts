import { randomId, type RandomSource } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import type { PeerTable, PerPeer } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";
import { Feature } from "../wire/frame-ids.js";
import { Fragments } from "./fragments.js";
import { Loans } from "./loans.js";
import { PutTargets } from "./put-targets.js";

interface Withdrawable {
  onWithdrawn(): void;
}

/** Where the parts of a worker's unfinished messages find each other. */
export class TransferTables {
  readonly fragments = new Fragments();
  readonly putTargets = new PutTargets();
  readonly loans: PerPeer<Loans>;
  private readonly withdrawable: PerPeer<Map<U64, Withdrawable>>;
  private lastMessageId: number;

  constructor(peers: PeerTable, random: RandomSource) {
    this.loans = peers.perPeer(() => new Loans());
    this.withdrawable = peers.perPeer(() => new Map<U64, Withdrawable>());
    // Native reassembles by this id alone, across all of its peers.
    this.lastMessageId = randomId(random);
  }

  /** Keeps a message where its sender's `Withdraw` finds it, or with undefined no longer. */
  setWithdrawable(peer: Peer, senderRequest: U64, message: Withdrawable | undefined): void {
    if (!peer.has(Feature.Withdrawals)) return;
    if (message) this.withdrawable.of(peer).set(senderRequest, message);
    else this.withdrawable.of(peer).delete(senderRequest);
  }

  withdraw(peer: Peer, senderRequest: U64): void {
    this.withdrawable.of(peer).get(senderRequest)?.onWithdrawn();
  }

  nextMessageId(): number {
    return ++this.lastMessageId;
  }
}
