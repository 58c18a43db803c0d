// The floor between processes: rings in a file that both have mapped through node:ffi, with no
// framing, no event loop and no sleep.
import { closeSync, ftruncateSync, openSync } from "node:fs";
import { allocate, createPayload } from "../payload.js";
import { bareRing, repeat, RING_MEMORY_BYTES } from "./ring.js";

process.removeAllListeners("warning");
const ffi = await import("node:ffi");
const { functions: libc } = ffi.dlopen(null, {
  memfd_create: { arguments: ["string", "uint32"], return: "int32" },
  mmap: { arguments: ["pointer", "uint64", "int32", "int32", "int32", "int64"], return: "pointer" },
});
const [PROT_READ_WRITE, MAP_SHARED] = [3, 1];
const FILE_BYTES = 2 * RING_MEMORY_BYTES;

function player(role, { pattern, size }, fd) {
  const start = libc.mmap(0n, BigInt(FILE_BYTES), PROT_READ_WRITE, MAP_SHARED, fd, 0n);
  const memory = ffi.toArrayBuffer(start, FILE_BYTES, false);
  const [out, back] = [0, RING_MEMORY_BYTES].map((offset) => bareRing(memory, offset, size));
  const [payload, into] = [createPayload(size), allocate(size, 0)];
  const step = {
    "stream leader": () => out.write(payload),
    "stream follower": () => out.read(into),
    "ping-pong leader": () => (out.write(payload), back.read(into)),
    "ping-pong follower": () => (out.read(into), back.write(payload)),
  }[`${pattern} ${role}`];
  return { run: (count, laps) => repeat(step, count, laps), close: () => closeSync(fd) };
}

export function lead(workload) {
  const fd = libc.memfd_create("ring", 0);
  ftruncateSync(fd, FILE_BYTES);
  return { contact: `/proc/${process.pid}/fd/${fd}`, player: player("leader", workload, fd) };
}

export function follow(workload, path) {
  return player("follower", workload, openSync(path, "r+"));
}
