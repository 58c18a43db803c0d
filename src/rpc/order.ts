import type { Scheduler, TurnTask } from "../base/scheduler.js";

interface Call {
  readonly method: string;
}

/** Where a call that waits, or whose request is half-way, stands among the others. */
interface Place {
  readonly method: string;
  readonly index: number;
  readonly turn: number;
  /** It may have been made in any earlier turn too. */
  readonly hasWaited: boolean;
}

/**
 * Which calls to one peer may pass a long request. A program may count on the order of the calls that
 * it makes in one turn, and of those to one method, so those never pass each other.
 */
export class CallOrder implements TurnTask {
  private readonly places = new WeakMap<Call, Place>();
  private halfWay: Place[] = [];
  /** The index of the last queued call to each method. */
  private lastQueued = new Map<string, number>();
  private lastIndex = 0;
  private turn = 0;
  private queuedInTurn = -1;
  private turnEndDue = false;

  constructor(private readonly scheduler: Scheduler) {}

  /** Whether a request is half-way. */
  get isHolding(): boolean {
    return this.halfWay.length > 0;
  }

  /** Whether a new call may pass the requests that are half-way, and the queue that begins with `first`. */
  mayPass(call: Call, first: Call | undefined): boolean {
    if (first === undefined) return !this.holdsUp(call);
    const waitsToo =
      (this.lastQueued.get(call.method) ?? 0) >= (this.places.get(first)?.index ?? 0);
    return !waitsToo && this.queuedInTurn !== this.turn && !this.holdsUp(call);
  }

  /** Whether the call has to wait for a request that is half-way. */
  holdsUp(call: Call): boolean {
    if (!this.isHolding) return false;
    const { turn = this.turn, hasWaited = false } = this.places.get(call) ?? {};
    if (hasWaited) return true;
    return this.halfWay.some((other) => other.method === call.method || other.turn === turn);
  }

  noteQueued(call: Call, isFirst: boolean, hasWaited: boolean): void {
    if (isFirst) this.lastQueued = new Map();
    this.lastQueued.set(call.method, this.place(call, hasWaited).index);
    this.queuedInTurn = this.turn;
  }

  /** Gives the function to call when the request is written or withdrawn. */
  noteHalfWay(call: Call): () => void {
    const place = this.places.get(call) ?? this.place(call, false);
    this.halfWay.push(place);
    return () => void (this.halfWay = this.halfWay.filter((other) => other !== place));
  }

  endTurn(): void {
    this.turnEndDue = false;
    this.turn++;
  }

  private place(call: Call, hasWaited: boolean): Place {
    const place = { method: call.method, index: ++this.lastIndex, turn: this.turn, hasWaited };
    this.places.set(call, place);
    if (!this.turnEndDue) this.scheduler.atTurnEnd(this);
    this.turnEndDue = true;
    return place;
  }
}
