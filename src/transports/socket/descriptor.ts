import { readSync, writeSync, writevSync } from "node:fs";
import { Socket, type OnReadOpts } from "node:net";
import type { Duplex } from "node:stream";

/**
 * Non-blocking reads and writes on a socket's descriptor. They say exactly how much the kernel
 * took, and let a pipe poll. All of this rests on the undocumented `_handle`, which has no
 * descriptor on Windows, so every use has a fallback.
 */

/** The count that stands for "try again later". */
export const WOULD_BLOCK = -1;

interface HasHandle {
  _handle?: { fd?: number } | null;
}

export function descriptorOf(socket: Duplex): number | undefined {
  const fd = (socket as HasHandle)._handle?.fd;
  return fd !== undefined && fd >= 0 ? fd : undefined;
}

/**
 * `accepted` is paused. A server has no `onread` option, so its handle moves to a socket that has.
 * Without a descriptor it stays as it is.
 */
export function withOnRead(accepted: Socket, onread: OnReadOpts): Socket {
  if (descriptorOf(accepted) === undefined) return accepted;
  const donor = accepted as HasHandle;
  const { allowHalfOpen } = accepted;
  const options = { handle: donor._handle, onread, allowHalfOpen, pauseOnCreate: true };
  const socket = new Socket(options);
  donor._handle = null;
  accepted.destroy();
  return socket;
}

/** Node reports EAGAIN by throwing. Most of that cost is the stack, which even a limit of 0 walks. */
const stacks: { stackTraceLimit: number | undefined } = Error;
const canSkipStack = Object.getOwnPropertyDescriptor(Error, "stackTraceLimit")?.writable === true;

/** libuv tries these again too. macOS gives the last two. */
const TRANSIENT = new Set<unknown>(["EAGAIN", "EINTR", "ENOBUFS", "EPROTOTYPE"]);

function attempt(call: () => number): number {
  const { stackTraceLimit } = stacks;
  if (canSkipStack) stacks.stackTraceLimit = undefined;
  try {
    return call();
  } catch (error) {
    if (TRANSIENT.has((error as NodeJS.ErrnoException).code)) return WOULD_BLOCK;
    throw error;
  } finally {
    if (canSkipStack) stacks.stackTraceLimit = stackTraceLimit;
  }
}

export function readNow(fd: number, bytes: Uint8Array): number {
  return attempt(() => readSync(fd, bytes, 0, bytes.length, null));
}

export function writeNow(fd: number, bytes: Uint8Array, start: number, end: number): number {
  return attempt(() => writeSync(fd, bytes, start, end - start));
}

export function writeBothNow(fd: number, head: Uint8Array, tail: Uint8Array): number {
  return attempt(() => writevSync(fd, [head, tail]));
}
