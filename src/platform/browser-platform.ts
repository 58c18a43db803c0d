import { NO_CONTEXT } from "../base/context.js";
import type { Cancel } from "../base/scheduler.js";
import { silentTracer } from "../protocols/peer/trace.js";
import type { Platform } from "../worker/platform.js";
import { EventLoop } from "./event-loop.js";

/** Taken now, before a test replaces them. */
const { setTimeout, clearTimeout, performance } = globalThis;

/** Runs callbacks as tasks. A timer would do, but browsers delay those by 4 ms, or 1 s when hidden. */
function createTaskQueue(): (callback: () => void) => void {
  const { port1, port2 } = new MessageChannel();
  const due: (() => void)[] = [];
  const runNext = (): void => {
    const callback = due.shift();
    // A port that is listened to keeps some runtimes alive.
    if (due.length === 0) port1.removeEventListener("message", runNext);
    callback?.();
  };
  port1.start();
  return (callback) => {
    if (due.push(callback) === 1) port1.addEventListener("message", runNext);
    port2.postMessage(undefined);
  };
}

/** A page has no hook between its last microtask and its next task, so that task serves for both. */
class PageLoop extends EventLoop {
  protected readonly afterIo = createTaskQueue();
  protected readonly afterMicrotasks = this.afterIo;

  /** Any task may come in between, so the turn does end. */
  override afterContinuations(callback: () => void): void {
    this.afterIo(callback);
  }

  now(): number {
    return performance.now();
  }

  anchor(): void {
    // A page stays by itself.
  }

  protected startTimer(ms: number, callback: () => void): Cancel {
    const timer = setTimeout(callback, ms);
    return () => clearTimeout(timer);
  }
}

let loop: EventLoop | undefined;

/** A browser's part of a platform: all but the transports. */
export function browserServices(): Omit<Platform, "openTransports"> {
  return {
    scheduler: (loop ??= new PageLoop()),
    random: (bytes) => void crypto.getRandomValues(bytes),
    tracer: silentTracer,
    warn: (problem) => console.warn(problem),
    captureContext: () => NO_CONTEXT,
  };
}
