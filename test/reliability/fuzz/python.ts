// What a Python peer may send, as the parsers of ucxjs/python get it.
import { UcxError } from "../../../src/index.js";
import { type Framing, isGoodbye, multiHeaders } from "../../../src/python/framing.js";
import { readTags } from "../../../src/python/handshake.js";

const LIMITS = { maxMessageBytes: 2 ** 32, maxUnexpectedMessages: 1_000_000 };

/** Gives so many bytes of `input` at a time, and then fails as an endpoint would. */
function streamOf(input: Uint8Array) {
  let at = 0;
  return async (length: number) => {
    if (at + length > input.length) throw new UcxError("UCS_ERR_CONNECTION_RESET", "the end");
    return input.subarray(at, (at += length));
  };
}

/** Messages as one input: each after a length of 16 bits. */
export function joinMessages(messages: readonly Uint8Array[]): Uint8Array {
  return Buffer.concat(
    messages.flatMap((each) => [Buffer.of(each.length >> 8, each.length), each]),
  );
}

export function multiSample(lengths: number[]): Uint8Array {
  return joinMessages([...multiHeaders(lengths), ...lengths.map((size) => new Uint8Array(size))]);
}

/** A handshake, and then perhaps a goodbye. */
export async function feedHandshake(input: Uint8Array): Promise<void> {
  const { control } = await readTags(streamOf(input));
  if (control !== undefined) isGoodbye(input.subarray(24));
}

export async function feedFraming(framing: Framing<unknown>, input: Uint8Array): Promise<void> {
  const read = streamOf(input);
  const next = async () => read(Buffer.from(await read(2)).readUInt16BE());
  const header = await next();
  if (header.length === framing.headerBytes) await framing.read(header, next, LIMITS);
}
