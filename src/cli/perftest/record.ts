// What each side tells the other about itself before a test.
import { invalid } from "./params.js";

export interface PeerRecord {
  readonly workerAddress: Uint8Array;
  /** The key and address of the receive buffer. Empty and 0 in tests that map no memory. */
  readonly rkey: Uint8Array;
  readonly bufferAddress: bigint;
}

const ADDRESS_LENGTH = 0;
const RECORD_LENGTH = 8;
const RKEY_LENGTH = 24;
const BUFFER_ADDRESS = 32;
const HEADER_BYTES = 40;

/** A record travels as a blob: behind its length. */
export const BLOB_PREFIX_BYTES = 8;
export const MAX_BLOB_BYTES = 4096;
export const RECORD_BLOB_HEAD_BYTES = BLOB_PREFIX_BYTES + HEADER_BYTES;

export function encodeRecord({ workerAddress, rkey, bufferAddress }: PeerRecord): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.writeUInt32LE(workerAddress.length, ADDRESS_LENGTH);
  header.writeUInt32LE(HEADER_BYTES + workerAddress.length + rkey.length, RECORD_LENGTH);
  header.writeUInt32LE(rkey.length, RKEY_LENGTH);
  header.writeBigUInt64LE(bufferAddress, BUFFER_ADDRESS);
  return Buffer.concat([header, workerAddress, rkey]);
}

/** Pure, and throws nothing but a UcxError. */
export function decodeRecord(blob: Uint8Array): PeerRecord {
  const bytes = Buffer.from(blob.buffer, blob.byteOffset, blob.length);
  if (bytes.length < HEADER_BYTES || !lengthsAddUpTo(bytes, BigInt(bytes.length))) {
    throw invalid(`the ${bytes.length} bytes that came are not an address record`);
  }
  const addressEnd = HEADER_BYTES + bytes.readUInt32LE(ADDRESS_LENGTH);
  return {
    workerAddress: bytes.subarray(HEADER_BYTES, addressEnd),
    rkey: bytes.subarray(addressEnd),
    bufferAddress: bytes.readBigUInt64LE(BUFFER_ADDRESS),
  };
}

/** Whether these RECORD_BLOB_HEAD_BYTES can begin a blob that holds a record for each thread. */
export function startsRecordBlob(bytes: Buffer): boolean {
  const header = bytes.subarray(BLOB_PREFIX_BYTES);
  const [blobBytes, recordBytes] = [bytes.readBigUInt64LE(), header.readBigUInt64LE(RECORD_LENGTH)];
  return lengthsAddUpTo(header, recordBytes) && blobBytes > 0n && blobBytes % recordBytes === 0n;
}

function lengthsAddUpTo(header: Buffer, total: bigint): boolean {
  const parts = header.readBigUInt64LE(ADDRESS_LENGTH) + header.readBigUInt64LE(RKEY_LENGTH);
  return header.readBigUInt64LE(RECORD_LENGTH) === total && BigInt(HEADER_BYTES) + parts === total;
}
