// A client of the plain TCP listener by which NIXL agents can exchange their metadata.
import { connect } from "node:net";
import { ignore, malformed } from "../base/errors.js";
import { onAbort } from "../bridge/waiting.js";
import { packWords, wordAt } from "../bridge/words.js";
import { decodeAddress, UcxError, type SocketAddress } from "../index.js";
import { decodeMetadata, type Metadata } from "./messages.js";

/** Starts every message. NIXL also cuts one wherever this occurs. */
export const PREFIX = "NIXLCOMM:";

const LENGTH_BYTES = 8;
const ANSWER = Buffer.from(`${PREFIX}LOAD`);
const HEAD_BYTES = LENGTH_BYTES + ANSWER.length;
/** Room for a million regions. */
const MAX_ANSWER_BYTES = 64 * 1024 * 1024;

/** `LOAD` takes our metadata, `INVL` a name to forget, and `SEND` asks for the peer's metadata. */
export function encodeCommand(
  command: "LOAD" | "INVL" | "SEND",
  argument: Uint8Array = new Uint8Array(),
): Uint8Array {
  const text = Buffer.from(PREFIX + command);
  return Buffer.concat([packWords(text.length + argument.length), text, argument]);
}

/** The metadata in the answer to a `SEND`. It takes no more memory than has arrived. */
export async function readAnswer(
  input: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  peer: string,
): Promise<Uint8Array> {
  const chunks = [];
  let received = 0;
  let end: number | undefined;
  for await (const chunk of input) {
    chunks.push(chunk);
    received += chunk.length;
    if (received < HEAD_BYTES) continue;
    end ??= LENGTH_BYTES + lengthOfAnswer(Buffer.concat(chunks, HEAD_BYTES), peer);
    if (received >= end) return Buffer.concat(chunks, end).subarray(HEAD_BYTES);
  }
  throw new UcxError("UCS_ERR_NOT_CONNECTED", `${peer} hung up before it had sent its metadata`);
}

export function showSocket({ host, port }: SocketAddress): string {
  return `NIXL's metadata socket at ${host.includes(":") ? `[${host}]` : host}:${port}`;
}

/** Sends commands, and gives the peer's metadata. That answer shows that the commands are done. */
export type Ask = (...commands: Uint8Array[]) => Promise<Metadata>;

/** Opens a connection for as long as `talk` takes. */
export async function converse<T>(
  address: SocketAddress,
  signal: AbortSignal,
  talk: (ask: Ask) => Promise<T>,
): Promise<T> {
  signal.throwIfAborted();
  const socket = connect(address).on("error", ignore);
  let resets = false;
  const hangUp = (): unknown =>
    resets && socket.readyState === "open" ? socket.resetAndDestroy() : socket.destroy();
  const stop = onAbort(signal, hangUp);

  async function ask(...commands: Uint8Array[]): Promise<Metadata> {
    try {
      socket.write(Buffer.concat([...commands, encodeCommand("SEND")]));
      const input = socket.iterator({ destroyOnReturn: false });
      const metadata = decodeMetadata(await readAnswer(input, showSocket(address)));
      resets = survivesReset(metadata);
      return metadata;
    } catch (cause) {
      signal.throwIfAborted();
      if (cause instanceof UcxError) throw cause;
      const reason = (cause as NodeJS.ErrnoException).code ?? String(cause);
      throw new UcxError("UCS_ERR_NOT_CONNECTED", `${showSocket(address)}: ${reason}`, { cause });
    }
  }

  try {
    return await talk(ask);
  } finally {
    stop();
    hangUp();
  }
}

/**
 * NIXL ignores an end of file, and closes its socket only on a reset. Before 0.9 a reset kills it
 * instead. The metadata has no version but UCX's, and those releases came with UCX 1.20 or older.
 */
function survivesReset({ workerAddress }: Metadata): boolean {
  return (decodeAddress(workerAddress).release ?? 0) > 20 % 16;
}

function lengthOfAnswer(head: Uint8Array, peer: string): number {
  const length = wordAt(head, 0);
  if (length < ANSWER.length || !ANSWER.equals(head.subarray(LENGTH_BYTES)))
    throw malformed(`${peer} answered with something other than metadata`);
  if (length <= MAX_ANSWER_BYTES) return Number(length);
  const message = `${peer} announced ${length} bytes of metadata; the most is ${MAX_ANSWER_BYTES}`;
  throw new UcxError("UCS_ERR_EXCEEDS_LIMIT", message);
}
