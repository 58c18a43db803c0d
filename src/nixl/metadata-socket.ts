// A client of the plain TCP listener by which NIXL agents can exchange their metadata.
import { connect } from "node:net";
import { ignore, malformed } from "../base/errors.js";
import { onAbort } from "../bridge/waiting.js";
import { packWords, wordAt } from "../bridge/words.js";
import { UcxError, type SocketAddress } from "../index.js";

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

/** Sends `command`, and gives the peer's metadata. Its answer shows that the command is done. */
export async function exchange(
  address: SocketAddress,
  command: Uint8Array,
  signal: AbortSignal,
): Promise<Uint8Array> {
  signal.throwIfAborted();
  const socket = connect(address).on("error", ignore);
  const stop = onAbort(signal, () => socket.destroy());
  try {
    socket.write(Buffer.concat([command, encodeCommand("SEND")]));
    return await readAnswer(socket, showSocket(address));
  } catch (cause) {
    signal.throwIfAborted();
    if (cause instanceof UcxError) throw cause;
    const reason = (cause as NodeJS.ErrnoException).code ?? String(cause);
    throw new UcxError("UCS_ERR_NOT_CONNECTED", `${showSocket(address)}: ${reason}`, { cause });
  } finally {
    stop();
    socket.destroy();
  }
}

function lengthOfAnswer(head: Uint8Array, peer: string): number {
  const length = wordAt(head, 0);
  if (length < ANSWER.length || !ANSWER.equals(head.subarray(LENGTH_BYTES)))
    throw malformed(`${peer} answered with something other than metadata`);
  if (length <= MAX_ANSWER_BYTES) return Number(length);
  const message = `${peer} announced ${length} bytes of metadata; the most is ${MAX_ANSWER_BYTES}`;
  throw new UcxError("UCS_ERR_EXCEEDS_LIMIT", message);
}
