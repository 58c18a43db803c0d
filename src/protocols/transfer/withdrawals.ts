import type { U64 } from "../../base/u64.js";
import { Need, type Ledger } from "../peer/ledger.js";
import type { Pending } from "../peer/pending.js";

interface Withdrawable extends Pending {
  readonly senderRequest: U64;
  onWithdrawn(): void;
}

/** So many can be indexed in one step. */
const MOST_UNINDEXED = 4096;
const NEEDS_OF_ARRIVALS = [Need.Nothing, Need.Turn, Need.Input];

function isWithdrawable(operation: Pending): operation is Withdrawable {
  return "onWithdrawn" in operation && (operation as Withdrawable).senderRequest !== 0;
}

/** The messages that one peer can still withdraw. They are among those in its ledger. */
export class Withdrawals {
  private count = 0;
  /** By sender's request. Most peers never withdraw, so it is made only when one does, or many wait. */
  private index: Map<U64, Withdrawable> | undefined = undefined;

  constructor(private readonly ledger: Ledger) {}

  add(message: Withdrawable): void {
    if (++this.count > MOST_UNINDEXED) this.index ??= this.makeIndex();
    this.index?.set(message.senderRequest, message);
  }

  delete(message: Withdrawable): void {
    this.count--;
    this.index?.delete(message.senderRequest);
  }

  withdraw(senderRequest: U64): void {
    (this.index ??= this.makeIndex()).get(senderRequest)?.onWithdrawn();
  }

  private makeIndex(): Map<U64, Withdrawable> {
    const messages = [...this.ledger.operations(NEEDS_OF_ARRIVALS)].filter(isWithdrawable);
    return new Map(messages.map((message) => [message.senderRequest, message]));
  }
}
