import type { Budget } from "./ready-queue.js";

export interface Abortable {
  /** Where it is under way, if an abort has to tell that peer. Undefined while it has yet to start. */
  readonly connection?: object | undefined;
  abort(reason: unknown): void;
}

/** More than this many that share a signal are aborted over several turns. */
const ABORTS_PER_TURN = 1024;
/** To sort more would hold the thread. */
const SORTED_AT_ONCE = 16 * ABORTS_PER_TURN;
/** These cost about as much as the signal's own event, and so never wait. */
const FEW_ABORTS = 4;
const REMOVALS_PER_SET = 1024;

/** One listener for all that wait on a signal, so that thousands can share it cheaply and quietly. */
class SignalWatch {
  private targets = new Set<Abortable>();
  private removals = 0;
  private budget: Budget | undefined = undefined;

  constructor(private readonly signal: AbortSignal) {}

  readonly onAbort = (): void => {
    const [targets, reason] = [[...this.targets], reasonOf(this.signal)];
    const { budget } = this;
    if (!budget || targets.length <= FEW_ABORTS) this.abortEach(targets, reason);
    else this.abortInTurns(targets, [], reason, budget);
  };

  add(target: Abortable, budget: Budget | undefined): void {
    this.budget ??= budget;
    this.targets.add(target);
  }

  /** Gives whether it was the last. */
  remove(target: Abortable): boolean {
    if (!this.targets.delete(target)) return false;
    // A set in steady use keeps all that has passed through it until a full collection; see `IdTable`.
    if (++this.removals > REMOVALS_PER_SET && this.targets.size < REMOVALS_PER_SET) {
      this.targets = new Set(this.targets);
      this.removals = 0;
    }
    return this.targets.size === 0;
  }

  /** `next` are the latest, and are sorted already. */
  private abortInTurns(
    rest: Abortable[],
    next: Abortable[],
    reason: unknown,
    budget: Budget,
  ): void {
    const abortSome = (): void => {
      if (next.length === 0) next = byConnection(rest.splice(-SORTED_AT_ONCE));
      this.abortEach(next.splice(-ABORTS_PER_TURN), reason);
      if (rest.length + next.length > 0)
        budget.ready.add(() => this.abortInTurns(rest, next, reason, budget));
    };
    budget.ready.soon(abortSome, Math.min(ABORTS_PER_TURN, next.length || rest.length));
  }

  /** Latest first: aborting an earlier operation could otherwise let a later one start. */
  private abortEach(targets: Abortable[], reason: unknown): void {
    // One abort can settle others, which then leave the set.
    for (const each of targets.reverse()) if (this.targets.delete(each)) each.abort(reason);
  }
}

/** The aborts of one connection come together, and so share a write. Those without one stay the latest. */
function byConnection(targets: readonly Abortable[]): Abortable[] {
  const unconnected: Abortable[] = [];
  const groups = new Map<object, Abortable[]>();
  for (const target of targets) {
    const { connection } = target;
    if (connection === undefined) unconnected.push(target);
    else if (!groups.get(connection)?.push(target)) groups.set(connection, [target]);
  }
  return [...groups.values(), unconnected].flat();
}

const watches = new WeakMap<AbortSignal, SignalWatch>();

/** A polyfill's signal may have no reason. */
export function reasonOf(signal: AbortSignal): unknown {
  const { reason } = signal as { reason: unknown };
  return reason === undefined
    ? new DOMException("This operation was aborted", "AbortError")
    : reason;
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw reasonOf(signal);
}

export function watchSignal(signal: AbortSignal, target: Abortable, budget?: Budget): void {
  let watch = watches.get(signal);
  if (!watch) {
    watches.set(signal, (watch = new SignalWatch(signal)));
    signal.addEventListener("abort", watch.onAbort, { once: true });
  }
  watch.add(target, budget);
}

/** The listener goes with the last target, as it would keep a signal with a timeout alive. */
export function unwatchSignal(signal: AbortSignal, target: Abortable): void {
  const watch = watches.get(signal);
  if (!watch?.remove(target)) return;
  watches.delete(signal);
  signal.removeEventListener("abort", watch.onAbort);
}
