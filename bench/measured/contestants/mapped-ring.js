// The floor between processes: rings in a file that both have mapped through node:ffi, with no
// framing, no event loop and no sleep.
import { closeSync, ftruncateSync, openSync } from "node:fs";
import { MEMORY_BYTES, ringLoop } from "./ring.js";

process.removeAllListeners("warning");
const ffi = await import("node:ffi");
const { functions: libc } = ffi.dlopen(null, {
  memfd_create: { arguments: ["string", "uint32"], return: "int32" },
  mmap: { arguments: ["pointer", "uint64", "int32", "int32", "int32", "int64"], return: "pointer" },
});
const [PROT_READ_WRITE, MAP_SHARED] = [3, 1];

function player(role, workload, fd) {
  const start = libc.mmap(0n, BigInt(MEMORY_BYTES), PROT_READ_WRITE, MAP_SHARED, fd, 0n);
  const memory = ffi.toArrayBuffer(start, MEMORY_BYTES, false);
  return { run: ringLoop(role, workload, memory), close: () => closeSync(fd) };
}

export function lead(workload) {
  const fd = libc.memfd_create("ring", 0);
  ftruncateSync(fd, MEMORY_BYTES);
  return { contact: `/proc/${process.pid}/fd/${fd}`, player: player("leader", workload, fd) };
}

export function follow(workload, path) {
  return player("follower", workload, openSync(path, "r+"));
}
