import { randomId, type RandomSource } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import type { PeerTable, PerPeer } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";
import { Fragments } from "./fragments.js";
import { Loans } from "./loans.js";
import { PutTargets } from "./put-targets.js";

interface Withdrawable {
  readonly senderRequest: U64;
  onWithdrawn(): void;
}

/** Where the parts of a worker's unfinished messages find each other. */
export class TransferTables {
  readonly fragments = new Fragments();
  readonly putTargets = new PutTargets();
  readonly loans: PerPeer<Loans>;
  /** By sender's request. Most peers never withdraw, so one gets a table only when it first does. */
  private readonly withdrawable = new WeakMap<Peer, Map<U64, Withdrawable>>();
  private lastMessageId: number;

  constructor(peers: PeerTable, random: RandomSource) {
    this.loans = peers.perPeer(() => new Loans());
    // Native reassembles by this id alone, across all of its peers.
    this.lastMessageId = randomId(random);
  }

  /** Keeps a message where its sender's `Withdraw` finds it, or with undefined no longer. */
  setWithdrawable(peer: Peer, senderRequest: U64, message: Withdrawable | undefined): void {
    const table = this.withdrawable.get(peer);
    if (message) table?.set(senderRequest, message);
    else table?.delete(senderRequest);
  }

  /** `list` gives all of the peer's messages that can be withdrawn. */
  withdraw(peer: Peer, senderRequest: U64, list: () => Withdrawable[]): void {
    const table =
      this.withdrawable.get(peer) ?? new Map(list().map((each) => [each.senderRequest, each]));
    this.withdrawable.set(peer, table);
    table.get(senderRequest)?.onWithdrawn();
  }

  nextMessageId(): number {
    return ++this.lastMessageId;
  }
}
