// As much of Arrow Flight's UCX transport as DoGet and DoPut need. Its integers are big-endian.
import { EventEmitter, on } from "node:events";
import { expect } from "vitest";
import type { Endpoint, Worker } from "../../../src/index.js";

export const Kind = { Pairs: 0, Bytes: 1, Metadata: 2, Body: 3 };

const AM_ID = 0x1024;
const VERSION = 1;
const ABSENT = 0xffffffff;

function u32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

/** Call it before connecting. `read` gives the body of the next frame, which must be of that kind. */
export function frameReader(worker: Worker) {
  const events = new EventEmitter();
  const messages = on(events, "message");
  worker.onAm(AM_ID, (message) => void events.emit("message", message));
  let counter = 0;
  return async function read(kind: number): Promise<Buffer> {
    const [{ header, data }] = (await messages.next()).value;
    expect([...header.subarray(0, 8)]).toEqual([VERSION, kind, 0, 0, ...u32(counter++)]);
    return Buffer.from(data).subarray(0, Buffer.from(header).readUInt32BE(8));
  };
}

export function frameWriter(endpoint: Endpoint) {
  let counter = 0;
  return function write(kind: number, body: Uint8Array): Promise<void> {
    const header = Buffer.concat([
      Buffer.of(VERSION, kind, 0, 0),
      u32(counter++),
      u32(body.length),
    ]);
    // An empty body travels as one spare byte.
    return endpoint.amSend(AM_ID, body.length > 0 ? body : Buffer.of(0), { header });
  };
}

export function encodePairs(pairs: Record<string, string>): Buffer {
  const entries = Object.entries(pairs).flatMap(([key, value]) => [
    u32(key.length),
    u32(value.length),
    Buffer.from(key + value),
  ]);
  return Buffer.concat([u32(Object.keys(pairs).length), ...entries]);
}

export function decodePairs(body: Buffer): Record<string, string> {
  const pairs = {};
  for (let count = body.readUInt32BE(0), at = 4; count > 0; count--) {
    const key = at + 8;
    const value = key + body.readUInt32BE(at);
    at = value + body.readUInt32BE(at + 4);
    pairs[body.toString("latin1", key, value)] = body.toString("latin1", value, at);
  }
  return pairs;
}

/** A frame of a descriptor, no metadata of the application's, and Arrow's own. */
export function encodeMetadata(arrow: Buffer, command?: string): Buffer {
  const descriptor = command && Buffer.concat([Buffer.of(8, 2), protobufField(2, command)]);
  const start = descriptor ? [u32(descriptor.length), descriptor] : [u32(ABSENT)];
  return Buffer.concat([...start, u32(ABSENT), u32(arrow.length), arrow]);
}

/** For text of under 128 bytes. */
export function protobufField(number: number, text: string): Buffer {
  return Buffer.concat([Buffer.of((number << 3) | 2, text.length), Buffer.from(text)]);
}
