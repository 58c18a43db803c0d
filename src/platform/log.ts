import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { escapeText } from "../base/text.js";
import { describeFields } from "../protocols/wire/frame-fields.js";
import type { EndpointEvent, FrameEvent } from "../protocols/peer/trace.js";

export const ENDPOINT_CHANNEL = "ucxjs:endpoint";
export const FRAME_CHANNEL = "ucxjs:frame";

/** UCX's levels. Each shows all that those before it do. */
// prettier-ignore
export const LOG_LEVELS = [
  "fatal", "error", "warn", "diag", "info", "debug", "trace", "req", "data", "async", "func", "poll",
] as const;

export type LogLevel = (typeof LOG_LEVELS)[number];

export function shows(level: LogLevel, kind: LogLevel): boolean {
  return LOG_LEVELS.indexOf(level) >= LOG_LEVELS.indexOf(kind);
}

/** Makes this thread print its endpoints and frames to standard error, as far as `level` asks. */
export function setLogLevel(level: LogLevel): void {
  const printers = [
    [ENDPOINT_CHANNEL, "info", printEndpoint],
    [FRAME_CHANNEL, "data", printFrame],
  ] as const;
  for (const [channel, kind, printer] of printers) {
    unsubscribe(channel, printer);
    if (shows(level, kind)) subscribe(channel, printer);
  }
}

function printEndpoint(message: unknown): void {
  const event = message as EndpointEvent;
  if (event.type === "ready")
    print("INFO", `${event.peer}: lane ${event.transport} on ${event.device}`);
  else if (event.error) print("INFO", `${event.error.message} (${event.error.code})`);
  else print("INFO", `${event.peer}: closed`);
}

function printFrame(message: unknown): void {
  const { direction, peer, transport, id, name, length, head } = message as FrameEvent;
  const line = `${peer}: ${direction} ${transport} ${name}, ${length} bytes`;
  print("DATA", [line, ...describeFields(id, head)].join(" "));
}

function print(label: string, text: string): void {
  const seconds = ((performance.timeOrigin + performance.now()) / 1000).toFixed(6);
  // The console, unlike the stream beneath it, survives a reader that has gone.
  console.error("%s", `[${seconds}] [${process.pid}] ucxjs ${label} ${escapeText(text)}`);
}
