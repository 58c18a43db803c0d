import { bufferSize, type Datatype, messageSize, type Params } from "./params.js";

/** One side's memory for a test. Every message is sent from, and received into, the same bytes. */
export interface Buffers {
  readonly send: MessageBuffer;
  readonly receive: MessageBuffer;
}

export interface MessageBuffer {
  /** The message as one piece. */
  readonly bytes: Uint8Array;
  /** The message as the datatype has it. */
  readonly data: Uint8Array | readonly Uint8Array[];
}

/**
 * Untouched pages all map to the kernel's zero page, which would flatter a copy. Beyond this much
 * they stay untouched, so that a client's word alone does not make a server commit gigabytes.
 */
const MAX_TOUCHED_BYTES = 64 * 2 ** 20;

export function allocateBuffers(params: Params, { shared }: { shared: boolean }): Buffers {
  const allocate = (datatype: Datatype): MessageBuffer => {
    const size = bufferSize(params);
    const memory = new Uint8Array(shared ? new SharedArrayBuffer(size) : new ArrayBuffer(size));
    memory.fill(0, 0, MAX_TOUCHED_BYTES);
    const bytes = memory.subarray(0, messageSize(params));
    return { bytes, data: datatype === "iov" ? cutIntoPieces(memory, params) : bytes };
  };
  return { send: allocate(params.sendDatatype), receive: allocate(params.receiveDatatype) };
}

function cutIntoPieces(memory: Uint8Array, { sizes, stride }: Params): Uint8Array[] {
  let offset = 0;
  return sizes.map((size) => {
    const piece = memory.subarray(offset, offset + size);
    offset += stride || size;
    return piece;
  });
}
