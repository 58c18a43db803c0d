import { availableParallelism } from "node:os";
import { performance } from "node:perf_hooks";
import { scheduler } from "node:timers/promises";
import { ignore } from "../base/errors.js";
import { clearTimeout, nextTick, now, setTimeout } from "../base/node/unmocked.js";
import type { Refs } from "../base/refs.js";
import type { Cancel } from "../base/scheduler.js";
import type { Pollable, Poller } from "../transports/polling.js";
import { EventLoop, MAX_TIMER_MS } from "./event-loop.js";
import { SpinPolicy } from "./spin-policy.js";

const settled = Promise.resolve();

/** Beyond this many sockets, one turn of the event loop is cheaper than a read on each. */
const MAX_COSTLY_SOURCES = 2;
/** A source that is quiet for this many slices, while others are busy, goes back to sleep. */
const QUIET_SLICES = 2;
/** Passes over shared memory between two looks at the clock. */
const CHEAP_PASSES = 64;

const ASLEEP = -1;

interface Watched {
  readonly source: Pollable;
  activeInSlice: number;
  /** Its place among the awake, or `ASLEEP`. */
  index: number;
}

/**
 * Node's event loop, with a short spin before it sleeps: waking a thread takes longer than a
 * message does. The spin runs at the end of a turn, and gives way to timers and I/O every slice.
 */
export class PollingLoop extends EventLoop implements Poller {
  /** An entry outlasts a sleep, as on a busy core there is one for each message. */
  private readonly entries = new WeakMap<Pollable, Watched>();
  private readonly awake: Watched[] = [];
  private cursor = 0;
  private costlySources = 0;
  private spinMs = 0;
  private slice = 0;
  private resumeDue = false;
  private readonly policy = new SpinPolicy(
    {
      cores: availableParallelism(),
      timeOrigin: performance.timeOrigin,
      preemptions: () => process.resourceUsage().involuntaryContextSwitches,
    },
    this,
  );
  private anchors = 0;
  private anchorTimer: NodeJS.Timeout | undefined = undefined;

  get pollsSockets(): boolean {
    return this.spinMs > 0 && this.costlySources <= MAX_COSTLY_SOURCES && !this.policy.rests;
  }

  now(): number {
    return now();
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
    return this.policy.rests;
  }

  watch(source: Pollable): void {
    const current = this.awake[this.cursor];
    const entry = current?.source === source ? current : this.wake(source);
    entry.activeInSlice = this.slice;
    this.policy.onActivity();
    this.requestTurnEnd();
  }

  forget(source: Pollable): void {
    const entry = this.entries.get(source);
    if (entry) this.remove(entry);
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
    if (this.awake.length === 0 || this.resumeDue) return;
    if (this.overdue(0)) this.resumeNextTurn();
    else if (this.costlySources === 0 && this.pollEach()) this.requestTurnEnd();
    else if (this.maySpin()) void settled.then(this.spin);
    else this.sleep(Infinity);
  }

  /** A spin on shared memory is judged by its catches alone: it makes no call in which to be preempted. */
  private maySpin(): boolean {
    const { policy } = this;
    if (this.spinMs === 0 || policy.rests) return false;
    if (this.costlySources > 0) policy.checkCore();
    return !policy.rests;
  }

  private wake(source: Pollable): Watched {
    const { entries, awake } = this;
    let entry = entries.get(source);
    if (!entry) entries.set(source, (entry = { source, activeInSlice: 0, index: ASLEEP }));
    if (entry.index !== ASLEEP) return entry;
    this.spinMs = Math.max(awake.length === 0 ? 0 : this.spinMs, source.spinUs / 1000);
    if (source.costly) this.costlySources++;
    entry.index = awake.push(entry) - 1;
    return entry;
  }

  private remove(entry: Watched): void {
    if (entry.index === ASLEEP) return;
    const last = this.awake.pop() as Watched;
    if (last !== entry) this.awake[(last.index = entry.index)] = last;
    entry.index = ASLEEP;
    if (entry.source.costly) this.costlySources--;
  }

  /** Runs as a microtask, so that the continuation which it wakes is the very next thing to run. */
  private readonly spin = (): void => {
    // Queued now, while there is time, and not between a message and its answer.
    if (this.markTurnEndDue()) nextTick(this.endTurn);
    const passes = this.costlySources === 0 ? CHEAP_PASSES : 1;
    const { policy, spinMs } = this;
    for (;;) {
      for (let pass = 0; pass < passes; pass++) {
        if (!this.pollEach()) continue;
        policy.onCatch(spinMs);
        return;
      }
      const time = now();
      if (!policy.mayGoOn(time, spinMs)) break;
      if (this.isLateAt(time) || this.costlySources > MAX_COSTLY_SOURCES) {
        this.resumeNextTurn();
        return;
      }
    }
    policy.onMiss();
    this.sleep(Infinity);
  };

  /** Polls in rotation up to the first source with news, whose continuations then get to run. */
  private pollEach(): boolean {
    const { awake } = this;
    const skipCostly = this.costlySources > MAX_COSTLY_SOURCES;
    for (let left = awake.length; left > 0; left--) {
      if (++this.cursor >= awake.length) this.cursor = 0;
      const entry = awake[this.cursor];
      if (entry === undefined || (skipCostly && entry.source.costly) || !entry.source.poll())
        continue;
      entry.activeInSlice = this.slice;
      this.policy.onActivity();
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
      for (const entry of [...this.awake])
        if (!entry.source.costly && entry.source.poll()) entry.activeInSlice = this.slice;
      const oldest = ++this.slice - QUIET_SLICES;
      if (this.awake.some((entry) => entry.activeInSlice >= oldest)) this.sleep(oldest);
      this.requestTurnEnd();
    });
  }

  /** Puts to sleep the sources that were last active before this slice. */
  private sleep(slice: number): void {
    for (const entry of this.awake.slice()) {
      if (entry.activeInSlice >= slice) continue;
      if (entry.source.sleep()) this.remove(entry);
      else this.requestTurnEnd();
    }
  }
}
