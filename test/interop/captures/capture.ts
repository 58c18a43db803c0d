// What was recorded of one release: the bytes that two native peers sent each other, in hex.
import { fileURLToPath } from "node:url";

export interface Side {
  readonly dataPort: number;
  readonly workerAddress: string;
  /** What it sent on the socket to the listener. */
  readonly control: string;
  /** What it sent on the lane. */
  readonly lane: string;
}

export interface Connection {
  readonly client: Side;
  readonly server: Side;
}

export interface Capture {
  /** With address format v1, in peer error mode. The client sends `TRAFFIC`. */
  readonly v1: Connection;
  /** With address format v2, in error mode none, and with no messages. */
  readonly v2: Connection;
  /** The address of a worker that has shared memory too. */
  readonly fullAddress: string;
}

export const CLIENT_ID = 0x1122_3344_5566_7788n;
/** Small frames make short messages fragment, and so keep the files small. */
export const SEGMENT_BYTES = 256;
export const RENDEZVOUS_THRESHOLD = 1000;

export const TRAFFIC = {
  tags: [
    { tag: 1n, size: 0, seed: 1 },
    { tag: 0xffff_0000_0000_0002n, size: 20, seed: 2 },
    { tag: 3n, size: 600, seed: 3 },
    { tag: 4n, size: 20, seed: 4, sync: true },
    { tag: 5n, size: 300, seed: 5, sync: true },
  ],
  activeMessages: [
    { id: 0, size: 20, headerSize: 0, seed: 6 },
    { id: 0, size: 20, headerSize: 5, seed: 8, reply: true },
    { id: 0, size: 500, headerSize: 9, seed: 10, reply: true },
  ],
  stream: { size: 300, seed: 12 },
  /** Only announced: its data would carry the recorded receiver's addresses. */
  rendezvous: { tag: 6n, size: 1_000_000, seed: 13 },
};

export function capturePath(version: string): string {
  return fileURLToPath(new URL(`ucx-${version}.json`, import.meta.url));
}
