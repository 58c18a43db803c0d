import { randomFillSync } from "node:crypto";
import { channel } from "node:diagnostics_channel";
import { createRequire } from "node:module";
import { setMemoryHooks } from "../base/bytes.js";
import type { MessagePackLibrary } from "../protocols/objects.js";
import type { Platform } from "../worker/platform.js";
import { createDuplex } from "./duplex.js";
import { ENDPOINT_CHANNEL, FRAME_CHANNEL } from "./log.js";
import { nodeMemory } from "./node-memory.js";
import { PollingLoop } from "./polling-loop.js";

let loop: PollingLoop | undefined;

/** One for the thread, so that a worker that spins also serves the other workers' lanes. */
export function threadLoop(): PollingLoop {
  if (!loop) setMemoryHooks(nodeMemory);
  return (loop ??= new PollingLoop());
}

/** This build of msgpackr loads no native addon, and compiles no code from what a peer sends. */
export function loadMessagePack(): MessagePackLibrary {
  return createRequire(import.meta.url)("msgpackr/index-no-eval") as MessagePackLibrary;
}

/** Node's part of a platform: all but the transports. */
export function nodeServices(): Omit<Platform, "openTransports"> {
  return {
    scheduler: threadLoop(),
    random: randomFillSync,
    tracer: { frames: channel(FRAME_CHANNEL), endpoints: channel(ENDPOINT_CHANNEL) },
    warn: (problem) => process.emitWarning(problem instanceof Error ? problem : String(problem)),
    loadMessagePack,
    createDuplex,
  };
}
