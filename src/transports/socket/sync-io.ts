import type { Duplex } from "node:stream";
import { EMPTY } from "../../base/bytes.js";
import type { SyncIo } from "../pipe.js";
import { descriptorOf, readNow, WOULD_BLOCK, writeNow } from "./descriptor.js";

interface Handle {
  readonly writeQueueSize?: number;
  /** The socket under TLS. */
  readonly _parent?: Handle;
}

/** The parts of a stream that Node does not document. */
interface Innards {
  readonly _handle?: Handle | null;
  readonly writableBuffer?: readonly { readonly chunk: Uint8Array }[];
}

type Done = (error?: Error | null) => void;

const READ_BYTES = 64 * 1024;
let scratch: Uint8Array | undefined;

/** `SyncIo.read` for a descriptor. */
export function readAtExit(fd: number): Uint8Array | undefined {
  try {
    const length = readNow(fd, (scratch ??= new Uint8Array(READ_BYTES)));
    if (length === WOULD_BLOCK) return EMPTY;
    return length > 0 ? scratch.subarray(0, length) : undefined;
  } catch {
    return undefined;
  }
}

/** The descriptor on which a stream's own bytes can be moved without the event loop, if it has one. */
export function descriptorAtExit(stream: Duplex): number | undefined {
  return "encrypted" in stream ? undefined : descriptorOf(stream);
}

/** What a stream has been given and has not written. Node shows all of that but the write under way. */
export class StreamQueue {
  private underWay: readonly Uint8Array[] = [];

  constructor(readonly stream: Duplex) {
    if (descriptorAtExit(stream) === undefined) return;
    const [write, writev] = [stream._write.bind(stream), stream._writev?.bind(stream)];
    let done: Done;
    const onDone: Done = (error) => {
      this.underWay = [];
      done(error);
    };
    stream._write = (chunk: Uint8Array, encoding, callback) => {
      this.underWay = [chunk];
      done = callback;
      write(chunk, encoding, onDone);
    };
    stream._writev = (entries, callback) => {
      this.underWay = entries.map(({ chunk }) => chunk as Uint8Array);
      done = callback;
      writev?.(entries, onDone);
    };
  }

  get length(): number {
    const { _handle: handle, writableBuffer = [] } = this.stream as Innards;
    const started = (handle?._parent ?? handle)?.writeQueueSize ?? 0;
    return writableBuffer.reduce((sum, { chunk }) => sum + chunk.length, started);
  }

  copy(): Uint8Array {
    const { writableBuffer = [] } = this.stream as Innards;
    const all = Buffer.concat([...this.underWay, ...writableBuffer.map(({ chunk }) => chunk)]);
    return all.subarray(all.length - this.length);
  }
}

/** Does the work of a socket's stream, which has no event loop to do it any more. */
export class SocketSyncIo implements SyncIo {
  readonly reach: SyncIo["reach"];
  private readonly fd: number | undefined;
  /** What was taken over from the stream, and is still to be written. */
  private rest: Uint8Array | undefined = undefined;

  /** `add` puts bytes into the stream, whatever its length. */
  constructor(
    private readonly queue: StreamQueue,
    readonly add: (bytes: Uint8Array) => void,
    readonly masked = false,
  ) {
    this.fd = descriptorAtExit(queue.stream);
    this.reach = this.fd === undefined ? "none" : "kernel";
  }

  get unwritten(): number {
    return this.rest?.length ?? this.queue.length;
  }

  write(): void {
    if (this.fd === undefined || this.unwritten === 0) return;
    const rest = (this.rest ??= this.queue.copy());
    try {
      this.rest = rest.subarray(Math.max(0, writeNow(this.fd, rest, 0, rest.length)));
    } catch {
      // The connection has ended, which `read` reports.
    }
  }

  read(): Uint8Array | undefined {
    return this.fd === undefined ? undefined : readAtExit(this.fd);
  }

  /** A thread's event loop may take a last turn, in which the stream would write its bytes again. */
  release(): void {
    if (this.rest) this.queue.stream.destroy();
  }
}
