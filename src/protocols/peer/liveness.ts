import { UcxError } from "../../base/errors.js";
import { eachIn, runSteps, type Steps } from "../../base/ready-queue.js";
import type { Refs } from "../../base/refs.js";
import type { Cancel, Scheduler } from "../../base/scheduler.js";
import type { Keepalive } from "./settings.js";

const CHECKS_PER_PERIOD = 8;

/** The peer, as keepalive needs it. */
export interface LivenessHost {
  /** Changes with every sign of life. */
  readonly signsOfLife: number;
  /** We cannot hear a peer that we have paused. */
  readonly paused: boolean;
  probe(): void;
  fail(cause: unknown): void;
}

interface Watch {
  signsOfLife: number;
  silentMs: number;
  probed: boolean;
}

/** Keepalive for all the peers of a worker, on one timer that runs only while there are some to watch. */
export class Liveness {
  private readonly watched = new Map<LivenessHost, Watch>();
  private readonly periodMs: number;
  private cancel: Cancel | undefined = undefined;
  /** A round over many peers takes several turns, and its time does not count either. */
  private checking = false;

  constructor(
    private readonly scheduler: Scheduler,
    private readonly refs: Refs,
    private readonly settings: Keepalive,
  ) {
    this.periodMs = Math.min(settings.intervalMs, settings.timeoutMs) / CHECKS_PER_PERIOD;
  }

  watch(peer: LivenessHost): void {
    if (!Number.isFinite(this.settings.intervalMs) || this.watched.has(peer)) return;
    this.watched.set(peer, { signsOfLife: 0, silentMs: 0, probed: false });
    if (!this.cancel) this.schedule();
  }

  unwatch(peer: LivenessHost): void {
    if (!this.watched.delete(peer) || this.watched.size > 0) return;
    this.cancel?.();
    this.cancel = undefined;
  }

  private schedule(): void {
    const { scheduler, periodMs } = this;
    const start = scheduler.now();
    this.cancel = scheduler.after(
      periodMs,
      () => {
        // While our own event loop was stalled we could hear nothing, so that time does not count.
        const listenedMs = Math.min(scheduler.now() - start, periodMs * 1.5 + 2);
        this.schedule();
        if (this.checking) return;
        this.checking = true;
        void runSteps(scheduler.ready, this.checkAll(listenedMs));
      },
      this.refs,
    );
  }

  private *checkAll(listenedMs: number): Steps {
    yield* eachIn([...this.watched], ([peer, watch]) => {
      if (this.watched.has(peer)) this.check(peer, watch, listenedMs);
    });
    this.checking = false;
  }

  private check(peer: LivenessHost, watch: Watch, listenedMs: number): void {
    const { intervalMs, timeoutMs } = this.settings;
    const { signsOfLife } = peer;
    if (signsOfLife !== watch.signsOfLife || peer.paused) {
      watch.signsOfLife = signsOfLife;
      watch.silentMs = 0;
      watch.probed = false;
      return;
    }
    watch.silentMs += listenedMs;
    // The silence began up to a period before it was seen, and the next check is a period away.
    const earlyMs = 2.5 * this.periodMs;
    if (watch.probed && watch.silentMs >= intervalMs + timeoutMs - earlyMs) {
      const message = `no sign of life for ${intervalMs + timeoutMs} ms; raise keepalive.timeoutMs if the peer may be that busy`;
      peer.fail(new UcxError("UCS_ERR_ENDPOINT_TIMEOUT", message));
    } else if (!watch.probed && watch.silentMs >= intervalMs - earlyMs) {
      watch.probed = true;
      peer.probe();
    }
  }
}
