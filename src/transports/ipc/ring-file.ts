// The file that holds the two rings of a lane between processes. The dialler makes it, and the
// other process opens it through the dialler's descriptor in /proc.
import { randomBytes } from "node:crypto";
import {
  closeSync,
  fstatSync,
  ftruncateSync,
  openSync,
  readFileSync,
  readlinkSync,
  readSync,
} from "node:fs";
import { malformed } from "../../base/errors.js";
import type { Rings } from "../ring/ring-pipe.js";
import { HEADER_BYTES, resetRing } from "../ring/ring.js";
import { createMemoryFile, isSealed, Mapping, seal } from "./libc.js";

export interface RingFile {
  readonly pid: number;
  readonly fd: number;
  /** The bytes of each ring. */
  readonly capacity: number;
  /** In the file's name. It shows that the file is the sender's to offer, and not some other lane's. */
  readonly token: Uint8Array;
}

export const TOKEN_BYTES = 16;
/** The largest page of a supported system. Padding is never touched, and so takes no memory. */
const PAGE_BYTES = 64 * 1024;
const [MIN_CAPACITY, MAX_CAPACITY] = [64, 2 ** 30];
/** Finds a file without opening it: to open a device or a FIFO can have effects, or block. */
const O_PATH = 0o10000000;

function nameOf(token: Uint8Array): string {
  return `ucxjs-${Buffer.from(token).toString("hex")}`;
}

/** Each half has a page that ends with a ring's header, and then the ring's bytes. */
function fileBytes(capacity: number): number {
  return 2 * (PAGE_BYTES + Math.max(capacity, PAGE_BYTES));
}

export class MappedRings implements Rings {
  readonly input: Uint8Array;
  readonly output: Uint8Array;
  private readonly mapping: Mapping;
  private readonly outputAt: number;

  constructor(
    fd: number,
    private readonly capacity: number,
    side: "dialler" | "acceptor",
  ) {
    const size = fileBytes(capacity);
    const [first, second] = [PAGE_BYTES, size / 2 + PAGE_BYTES];
    const [inputAt, outputAt] = side === "dialler" ? [second, first] : [first, second];
    this.mapping = new Mapping(fd, size);
    this.input = this.mapping.bytes.subarray(inputAt - HEADER_BYTES, inputAt + capacity);
    this.output = this.mapping.bytes.subarray(outputAt - HEADER_BYTES, outputAt + capacity);
    this.outputAt = outputAt;
  }

  /** Frees the pages of the output ring, which must be empty. */
  discardOutput(): void {
    this.mapping.discard(this.outputAt, this.capacity);
  }

  unmap(): void {
    this.mapping.unmap();
  }
}

/** The caller closes `file.fd`, once the peer has opened the file. */
export function createRings(capacity: number): { file: RingFile; rings: MappedRings } {
  // In that mode a page can be refused when it is first touched, by a signal that ends the process.
  if (readFileSync("/proc/sys/vm/overcommit_memory", "ascii").startsWith("2"))
    throw new Error("vm.overcommit_memory is 2");
  const token = randomBytes(TOKEN_BYTES);
  const fd = createMemoryFile(nameOf(token));
  try {
    ftruncateSync(fd, fileBytes(capacity));
    seal(fd);
    const rings = new MappedRings(fd, capacity, "dialler");
    [rings.input, rings.output].forEach(resetRing);
    assertMapped(fd, rings.output);
    return { file: { pid: process.pid, fd, capacity, token }, rings };
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

/** Throws a `UcxError` if the file is the peer's but is unsafe to map, and any other if it is out of reach. */
export function openRings({ pid, fd: theirs, capacity, token }: RingFile): MappedRings {
  if (capacity < MIN_CAPACITY || capacity > MAX_CAPACITY || (capacity & (capacity - 1)) !== 0)
    throw malformed(`a ring of ${capacity} bytes`);
  return closing(openSync(`/proc/${pid}/fd/${theirs}`, O_PATH), (found) => {
    const path = `/proc/self/fd/${found}`;
    if (readlinkSync(path) !== `/memfd:${nameOf(token)} (deleted)`)
      throw new Error("the dialler's process id names another process here, as in a container");
    if (fstatSync(found).uid !== process.geteuid?.())
      throw new Error("the processes belong to different users");
    return closing(openSync(path, "r+"), (fd) => {
      if (!isSealed(fd)) throw malformed("the offered memory is not sealed");
      if (fstatSync(fd).size !== fileBytes(capacity))
        throw malformed("the offered memory is not as long as its rings");
      return new MappedRings(fd, capacity, "acceptor");
    });
  });
}

function closing<T>(fd: number, use: (fd: number) => T): T {
  try {
    return use(fd);
  } finally {
    closeSync(fd);
  }
}

/** Proves that the calls of libc did what they should: what was stored in the view is in the file. */
function assertMapped(fd: number, firstRing: Uint8Array): void {
  const header = Buffer.alloc(HEADER_BYTES);
  readSync(fd, header, 0, HEADER_BYTES, PAGE_BYTES - HEADER_BYTES);
  if (!header.equals(firstRing.subarray(0, HEADER_BYTES)))
    throw new Error("the mapping does not show the file");
}
