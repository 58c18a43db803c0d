import { performance } from "node:perf_hooks";
import { scheduler } from "node:timers/promises";
import { ignore } from "../base/errors.js";
import { clearTimeout, nextTick, setTimeout } from "../base/node/unmocked.js";
import type { Refs } from "../base/refs.js";
import type { Cancel } from "../base/scheduler.js";
import { Lane } from "../transports/lane.js";
import type { Pollable, Poller } from "../transports/polling.js";
import { CoreWatch } from "./core-watch.js";
import { EventLoop, MAX_TIMER_MS } from "./event-loop.js";

const settled = Promise.resolve();

/** Beyond this many sockets, one turn of the event loop is cheaper than a read on each. */
const MAX_COSTLY_SOURCES = 2;
/** A source that is quiet for this many slices, while others are busy, goes back to sleep. */
const QUIET_SLICES = 2;
const MAX_SKIPPED_SPINS = 1024;
/** Passes over shared memory between two looks at the clock. */
const CHEAP_PASSES = 64;

interface Watched {
  readonly source: Pollable;
  activeInSlice: number;
}

/**
 * Node's event loop, with a short spin before it sleeps: waking a thread takes longer than a
 * message does. The spin runs at the end of a turn, gives way to timers and I/O every slice, and is
 * skipped ever more often while it catches nothing, as when the peer needs this very core.
 */
export class PollingLoop extends EventLoop implements Poller {
  private readonly watched = new Map<Pollable, Watched>();
  private order: Watched[] = [];
  private latest: Watched | undefined = undefined;
  private cursor = 0;
  private costlySources = 0;
  private spinMs = 0;
  private spinUntil = 0;
  private slice = 0;
  private resumeDue = false;
  private spinsToSkip = 0;
  private penalty = 0;
  private readonly cores = new CoreWatch();
  private hasCore = true;
  private anchors = 0;
  private anchorTimer: NodeJS.Timeout | undefined = undefined;

  constructor() {
    super();
    // A resolved send may still be in a batch when the program calls process.exit().
    process.on("exit", () => {
      for (const task of this.dueTasks()) if (task instanceof Lane) task.flush();
    });
  }

  get pollsSockets(): boolean {
    return this.hasCore && this.spinMs > 0 && this.costlySources <= MAX_COSTLY_SOURCES;
  }

  /** The global `performance` is a getter, and slower for it. */
  now(): number {
    return performance.now();
  }

  anchor(change: 1 | -1): void {
    const timer: NodeJS.Timeout = (this.anchorTimer ??= setTimeout(
      () => timer.refresh(),
      MAX_TIMER_MS,
    ));
    if ((this.anchors += change) > 0) timer.ref();
    else timer.unref();
  }

  get skipsSockets(): boolean {
    return !this.hasCore && this.cores.restsAt(this.now());
  }

  watch(source: Pollable): void {
    const entry = this.latest?.source === source ? this.latest : this.entryFor(source);
    entry.activeInSlice = this.slice;
    this.spinUntil = 0;
    this.requestTurnEnd();
  }

  forget(source: Pollable): void {
    if (!this.watched.delete(source)) return;
    if (source.costly) this.costlySources--;
    this.latest = undefined;
    this.order = [];
  }

  /** A tick that is queued from a microtask runs when there are no microtasks left. */
  protected afterMicrotasks(callback: () => void): void {
    void settled.then(() => nextTick(callback));
  }

  protected afterIo(callback: () => void): void {
    // This is `setImmediate`, by a name that no mock replaces.
    void scheduler.yield().then(callback);
  }

  protected startTimer(ms: number, callback: () => void, refs: Refs | undefined): Cancel {
    const timer = setTimeout(() => {
      untrack();
      callback();
    }, ms);
    const untrack = refs?.track(timer) ?? ignore;
    return () => {
      untrack();
      clearTimeout(timer);
    };
  }

  protected override onIdle(): void {
    if (this.watched.size === 0 || this.resumeDue) return;
    if (this.order.length === 0) this.order = [...this.watched.values()];
    if (this.overdue(0)) this.resumeNextTurn();
    else if (this.costlySources === 0 && this.pollEach()) this.requestTurnEnd();
    else if (this.spinMs === 0 || !this.checkCores()) this.sleep(this.order);
    else if (this.spinsToSkip > 0) {
      this.spinsToSkip--;
      this.sleep(this.order);
    } else void settled.then(this.spin);
  }

  /** A spin on shared memory is judged by its catches alone: it makes no call in which to be preempted. */
  private checkCores(): boolean {
    return this.costlySources === 0 || (this.hasCore = this.cores.maySpin(this.now()));
  }

  private entryFor(source: Pollable): Watched {
    let entry = this.watched.get(source);
    if (!entry) {
      entry = { source, activeInSlice: this.slice };
      this.spinMs = Math.max(this.watched.size === 0 ? 0 : this.spinMs, source.spinUs / 1000);
      this.watched.set(source, entry);
      if (source.costly) this.costlySources++;
      this.order = [];
    }
    return (this.latest = entry);
  }

  /** Runs as a microtask, so that the continuation which it wakes is the very next thing to run. */
  private readonly spin = (): void => {
    // Queued now, while there is time, and not between a message and its answer.
    if (this.claimTurnEnd()) nextTick(this.endTurn);
    const passes = this.costlySources === 0 ? CHEAP_PASSES : 1;
    for (;;) {
      for (let pass = 0; pass < passes; pass++) {
        if (!this.pollEach()) continue;
        this.penalty >>= 1;
        return;
      }
      const now = this.now();
      if (this.spinUntil === 0) this.spinUntil = now + this.spinMs;
      else if (now > this.spinUntil) break;
      if (this.isLateAt(now) || this.costlySources > MAX_COSTLY_SOURCES) {
        this.resumeNextTurn();
        return;
      }
    }
    this.spinsToSkip = this.penalty;
    this.penalty = Math.min(this.penalty * 2 + 1, MAX_SKIPPED_SPINS);
    this.sleep(this.order);
  };

  /** Polls in rotation up to the first source with news, whose continuations then get to run. */
  private pollEach(): boolean {
    const { order } = this;
    const skipCostly = this.costlySources > MAX_COSTLY_SOURCES;
    for (let left = order.length; left > 0; left--) {
      if (++this.cursor >= order.length) this.cursor = 0;
      const entry = order[this.cursor];
      if (entry === undefined || (skipCostly && entry.source.costly) || !entry.source.poll())
        continue;
      entry.activeInSlice = this.slice;
      this.spinUntil = 0;
      return true;
    }
    return false;
  }

  private resumeNextTurn(): void {
    if (this.resumeDue) return;
    this.resumeDue = true;
    void this.nextTurn().then(() => {
      this.resumeDue = false;
      // A program that always has more to send is never idle, and must still hear its peers.
      for (const entry of this.order)
        if (!entry.source.costly && entry.source.poll()) entry.activeInSlice = this.slice;
      const quietSince = ++this.slice - QUIET_SLICES;
      const quiet = [...this.watched.values()].filter((entry) => entry.activeInSlice < quietSince);
      if (quiet.length < this.watched.size) this.sleep(quiet);
      this.requestTurnEnd();
    });
  }

  private sleep(entries: readonly Watched[]): void {
    for (const { source } of entries) {
      if (source.sleep()) this.forget(source);
      else this.requestTurnEnd();
    }
  }
}
