import { UcxError } from "../../base/errors.js";
import type { Cancel } from "../../base/scheduler.js";
import type { Lane } from "../../transports/lane.js";
import type { Context } from "../context.js";
import { FrameId } from "../frame-ids.js";
import type { Peer } from "./peer.js";

/** How often a peer hears from us while we read something long from it. */
const REASSURE_MS = 25;
const CHECKS_PER_PERIOD = 8;
/** More than probes and their answers come to between two checks. */
const TRAFFIC_BYTES = 256;

/** One timer for all the peers of a worker, running only while there are some to watch. */
export class KeepaliveTimer {
  private readonly watched = new Set<Liveness>();
  private cancel: Cancel | undefined = undefined;

  constructor(private readonly context: Context) {}

  get periodMs(): number {
    const { intervalMs, timeoutMs } = this.context.settings.keepalive;
    return Math.min(intervalMs, timeoutMs) / CHECKS_PER_PERIOD;
  }

  add(liveness: Liveness): void {
    this.watched.add(liveness);
    if (!this.cancel) this.schedule();
  }

  delete(liveness: Liveness): void {
    if (!this.watched.delete(liveness) || this.watched.size > 0) return;
    this.cancel?.();
    this.cancel = undefined;
  }

  private schedule(): void {
    const { scheduler } = this.context;
    const { periodMs } = this;
    const start = scheduler.now();
    this.cancel = scheduler.after(periodMs, () => {
      // While our own event loop was stalled we could hear nothing, so that time does not count.
      const listenedMs = Math.min(scheduler.now() - start, periodMs * 1.5 + 2);
      this.schedule();
      for (const liveness of this.watched) liveness.check(listenedMs, periodMs);
    });
  }
}

/** Keepalive for one peer. Any byte from it is a sign of life; a silent one is probed. */
export class Liveness {
  /** A full pipe has drained, so the peer's side has taken bytes. It may be all that shows of a long put. */
  drained = false;
  private bytesHeard = 0;
  private silentMs = 0;
  private probed = false;
  private reassuredAt = -Infinity;

  constructor(private readonly peer: Peer) {}

  start(): void {
    const { context, errorMode, lane, closing } = this.peer;
    // A close has its own deadline, and would take the answers to probes for progress.
    if (closing) return;
    if (errorMode === "none" || !lane || lane.pipe.detectsDeath) return;
    if (Number.isFinite(context.settings.keepalive.intervalMs)) context.keepaliveTimer.add(this);
  }

  stop(): void {
    this.peer.context.keepaliveTimer.delete(this);
  }

  check(listenedMs: number, periodMs: number): void {
    const { peer } = this;
    const { intervalMs, timeoutMs } = peer.context.settings.keepalive;
    const heard = peer.bytesHeard;
    if (heard - this.bytesHeard > TRAFFIC_BYTES) this.reassure();
    // We cannot hear a peer that we have paused.
    if (heard !== this.bytesHeard || this.drained || peer.inflow.paused) {
      this.bytesHeard = heard;
      this.silentMs = 0;
      this.probed = this.drained = false;
      return;
    }
    this.silentMs += listenedMs;
    // The silence began up to a period before it was seen, and the next check is a period away.
    const earlyMs = 2.5 * periodMs;
    if (this.probed && this.silentMs >= intervalMs + timeoutMs - earlyMs) {
      const message = `no sign of life for ${intervalMs + timeoutMs} ms; raise keepalive.timeoutMs if the peer may be that busy`;
      peer.fail(new UcxError("UCS_ERR_ENDPOINT_TIMEOUT", message));
    } else if (!this.probed && this.silentMs >= intervalMs - earlyMs && peer.lane) {
      this.probed = true;
      peer.flusher.probe(peer.lane);
    }
  }

  /** The peer's own probe may be stuck behind the long transfer that we are reading. */
  reassure(): void {
    const { extended, lane, context } = this.peer;
    if (!extended || !lane || lane.pipe.detectsDeath) return;
    const now = context.scheduler.now();
    if (now - this.reassuredAt < REASSURE_MS) return;
    this.reassuredAt = now;
    this.sendKeepalive(lane);
  }

  sendKeepalive(lane: Lane): void {
    if (lane.blocked) return;
    lane.begin(FrameId.Keepalive, 0);
    lane.commitAnswer();
  }
}
