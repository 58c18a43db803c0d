import { randomId, type RandomSource } from "../../base/scheduler.js";
import type { PeerTable, PerPeer } from "../peer/peer-table.js";
import { Answerable } from "./answerable.js";
import { Fragments } from "./fragments.js";
import { Loans } from "./loans.js";
import { PutTargets } from "./put-targets.js";

/** The tables in which a frame finds the unfinished message that it belongs to. */
export class TransferTables {
  readonly fragments = new Fragments();
  readonly putTargets = new PutTargets();
  readonly loans: PerPeer<Loans>;
  readonly answerable: Answerable;
  private lastMessageId: number;

  constructor(peers: PeerTable, random: RandomSource) {
    this.loans = peers.perPeer(() => new Loans());
    this.answerable = new Answerable(peers);
    // Native reassembles by this id alone, across all of its peers.
    this.lastMessageId = randomId(random);
  }

  nextMessageId(): number {
    return ++this.lastMessageId;
  }
}
