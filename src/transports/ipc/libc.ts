// Every use of node:ffi. The module is experimental and a wrong call crashes the process, so the
// rest of ucxjs sees only descriptors and typed arrays.
import { openSync } from "node:fs";
import { isBuiltin } from "node:module";
import { runInThisContext } from "node:vm";
import { isDenied } from "../socket/permission.js";

interface Functions {
  memfd_create(name: string, flags: number): number;
  fcntl(fd: number, command: number, argument: number): number;
  fchmod(fd: number, mode: number): number;
  close(fd: number): number;
  mmap(at: bigint, size: bigint, access: number, flags: number, fd: number, offset: bigint): bigint;
  madvise(at: bigint, size: bigint, advice: number): number;
}

interface Ffi {
  dlopen(path: null, signatures: typeof SIGNATURES): { functions: Functions };
  getRawPointer(bytes: Uint8Array): bigint;
}

const SIGNATURES = {
  memfd_create: { arguments: ["string", "uint32"], return: "int32" },
  fcntl: { arguments: ["int32", "int32", "int32"], return: "int32" },
  fchmod: { arguments: ["int32", "uint32"], return: "int32" },
  close: { arguments: ["int32"], return: "int32" },
  mmap: { arguments: ["pointer", "uint64", "int32", "int32", "int32", "int64"], return: "pointer" },
  madvise: { arguments: ["pointer", "uint64", "int32"], return: "int32" },
};

// Linux's values, which are the same on x64 and arm64.
const [MFD_CLOEXEC, MFD_ALLOW_SEALING] = [1, 2];
const [F_ADD_SEALS, F_GET_SEALS] = [1033, 1034];
const [F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_EXEC] = [1, 2, 4, 0x20];
const SEALS = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW;
const PROT_READ_WRITE = 3;
const [MAP_SHARED, MAP_PRIVATE, MAP_FIXED, MAP_ANONYMOUS, MAP_NORESERVE] = [1, 2, 16, 32, 0x4000];
const MADV_REMOVE = 9;
const MIN_PAGE_BYTES = 4096n;

const GrowableBuffer = SharedArrayBuffer as new (
  length: number,
  options: { maxByteLength: number },
) => SharedArrayBuffer;

let loaded: { readonly ffi: Ffi; readonly c: Functions } | undefined;

/** Why this process cannot make a memory file, as far as that shows without loading the module. */
export function libcObstacle(): string | undefined {
  const { platform, arch, version } = process;
  if (platform !== "linux" || (arch !== "x64" && arch !== "arm64"))
    return `it needs Linux on x64 or arm64, not ${platform} on ${arch}`;
  if (!isBuiltin("node:ffi"))
    return `it needs node:ffi, which Node 26 has and this Node ${version} lacks or has turned off`;
  if (isDenied("ffi")) return "the permission model lacks --allow-ffi";
  for (const access of ["read", "write"] as const)
    if (isDenied(`fs.${access}`, "/proc/self/fd/0"))
      return `the permission model lacks --allow-fs-${access}=/proc`;
  return undefined;
}

/** Node warns that the module is experimental. That is meant for us, and not for our users. */
function load(): NonNullable<typeof loaded> {
  if (loaded) return loaded;
  // Under jest, `process` is a copy that Node's own modules do not use.
  const real = runInThisContext("process") as {
    emitWarning: unknown;
    getBuiltinModule(name: string): Ffi;
  };
  const { emitWarning } = real;
  real.emitWarning = () => undefined;
  try {
    const ffi = real.getBuiltinModule("node:ffi");
    return (loaded = { ffi, c: ffi.dlopen(null, SIGNATURES).functions });
  } finally {
    real.emitWarning = emitWarning;
  }
}

/** Opens a new, empty file that is only memory, and has no path but its descriptors in /proc. */
export function createMemoryFile(name: string): number {
  const { c } = load();
  const fd = c.memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0) throw new Error("memfd_create failed");
  try {
    // The permission model turns Node's own fchmod off, whatever paths it grants.
    if (c.fchmod(fd, 0o600) < 0) throw new Error("fchmod failed");
    // Node closes a terminated thread's descriptors, but only those that it has opened itself.
    return openSync(`/proc/self/fd/${fd}`, "r+");
  } finally {
    c.close(fd);
  }
}

/** Fixes the file's size for good. To touch a mapped page that was cut off would end the process. */
export function seal(fd: number): void {
  if (load().c.fcntl(fd, F_ADD_SEALS, SEALS) < 0) throw new Error("sealing failed");
}

/** Some systems add the seal against execution by themselves. */
export function isSealed(fd: number): boolean {
  return (load().c.fcntl(fd, F_GET_SEALS, 0) & ~F_SEAL_EXEC) === SEALS;
}

/**
 * A file in memory. It is mapped over the pages of a growable SharedArrayBuffer, which V8 takes from
 * the kernel for that buffer alone. So V8 unmaps it once no view is left, or when the thread is
 * terminated and runs no more of our code, and no view can outlive its memory. A buffer made by
 * node:ffi would have neither property, and its size would set off a collection every few lanes.
 */
export class Mapping {
  readonly bytes: Uint8Array;
  private readonly start: bigint;

  /** `size` is a whole number of pages. */
  constructor(fd: number, size: number) {
    const buffer = new GrowableBuffer(size, { maxByteLength: size });
    // With a length, this is an ordinary typed array, and not the slower kind that follows growth.
    this.bytes = new Uint8Array(buffer, 0, size);
    this.start = load().ffi.getRawPointer(this.bytes);
    if (!("growable" in buffer) || this.start === 0n || this.start % MIN_PAGE_BYTES !== 0n)
      throw new Error("a growable SharedArrayBuffer has no pages of its own");
    if (this.replacePages(MAP_SHARED, fd)) return;
    this.unmap();
    throw new Error("mmap failed");
  }

  /** Frees these pages of the file, which then read as zeros in every process. */
  discard(offset: number, length: number): void {
    load().c.madvise(this.start + BigInt(offset), BigInt(length), MADV_REMOVE);
  }

  /** Lets go of the file now. The views stay valid, and show private zeros. */
  unmap(): void {
    this.replacePages(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  }

  private replacePages(flags: number, fd: number): boolean {
    const [start, size] = [this.start, BigInt(this.bytes.length)];
    return load().c.mmap(start, size, PROT_READ_WRITE, flags | MAP_FIXED, fd, 0n) === start;
  }
}
