import { AsyncResource } from "node:async_hooks";
import { randomFillSync } from "node:crypto";
import { channel } from "node:diagnostics_channel";
import type { AsyncContext } from "../base/context.js";
import { NodeError } from "../base/node/unmocked.js";
import type { Platform } from "../worker/platform.js";
import { createDuplex } from "./duplex.js";
import { ENDPOINT_CHANNEL, FRAME_CHANNEL } from "./log.js";
import { PollingLoop } from "./polling-loop.js";

let loop: PollingLoop | undefined;

/** One for the thread, so that a worker that spins also serves the other workers' lanes. */
export function threadLoop(): PollingLoop {
  return (loop ??= new PollingLoop());
}

/** Input arrives in whatever context last wrote or polled, which may be another request's. */
class NodeContext extends AsyncResource implements AsyncContext {
  constructor() {
    super("ucxjs");
  }

  run<A, R>(callback: (argument: A) => R, argument: A): R {
    return this.runInAsyncScope(callback, undefined, argument);
  }
}

function warn(problem: unknown): void {
  if (problem instanceof NodeError) process.emitWarning(problem);
  else process.emitWarning(String(problem));
}

/** Node's part of a platform: all but the transports. */
export function nodeServices(): Omit<Platform, "openTransports"> {
  return {
    scheduler: threadLoop(),
    random: randomFillSync,
    tracer: { frames: channel(FRAME_CHANNEL), endpoints: channel(ENDPOINT_CHANNEL) },
    warn,
    captureContext: () => new NodeContext(),
    createDuplex,
  };
}
