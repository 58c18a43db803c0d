// The records by which each side announces the tags on which it will receive.
import { randomBytes } from "node:crypto";
import { malformed } from "../base/errors.js";
import { withDeadline } from "../bridge/waiting.js";
import { packWords, wordAt } from "../bridge/words.js";
import { UcxError, type Endpoint } from "../index.js";
import { hashTuple } from "./tags.js";

/** The Python library at the other end. */
export type PythonLibrary = "ucxx" | "ucx-py";

export interface Tags {
  readonly message: bigint;
  /** For the goodbye, which only ucx-py has. */
  readonly control: bigint | undefined;
}

export interface Agreement {
  readonly ours: Tags;
  readonly theirs: Tags;
}

const SHORT_RECORD_BYTES = 16;
const CHECKSUM_BYTES = 8;

export function libraryOf({ control }: Tags): PythonLibrary {
  return control === undefined ? "ucxx" : "ucx-py";
}

export function encodeTags({ message, control }: Tags): Uint8Array {
  const tags = control === undefined ? [message] : [message, control];
  return packWords(...tags, hashTuple(...tags));
}

/** `read` gives exactly so many bytes. */
export async function readTags(read: (length: number) => Promise<Uint8Array>): Promise<Tags> {
  const start = await read(SHORT_RECORD_BYTES);
  const [message, second] = [wordAt(start, 0), wordAt(start, 8)];
  if (second === hashTuple(message)) return { message, control: undefined };
  if (wordAt(await read(CHECKSUM_BYTES), 0) === hashTuple(message, second))
    return { message, control: second };
  throw malformed("the handshake has a wrong checksum, so the peer is neither UCXX nor ucx-py");
}

/** A listener speaks first, so it has to know its `library`. A client gives none, and finds out. */
export function shakeHands(
  endpoint: Endpoint,
  library: PythonLibrary | undefined,
  handshakeMs: number,
  signal: AbortSignal | undefined,
): Promise<Agreement> {
  const hint = `is it ${library ?? "UCXX or ucx-py"}?`;
  const late = `${endpoint.name} sent no whole and valid handshake within timeouts.handshakeMs (${handshakeMs}); ${hint}`;
  return withDeadline({ ms: handshakeMs, late, signal }, async (signal) => {
    const read = async (length: number): Promise<Uint8Array> => {
      const bytes = await endpoint.streamRecv({ length, signal }).catch((error: unknown) => {
        if (signal.aborted || !(error instanceof UcxError)) throw error;
        if (!["UCS_ERR_CONNECTION_RESET", "UCS_ERR_MESSAGE_TRUNCATED"].includes(error.code))
          throw error;
      });
      if (bytes) return bytes;
      throw new UcxError(
        "UCS_ERR_NOT_CONNECTED",
        `${endpoint.name} hung up during the handshake; ${hint}`,
      );
    };
    const announce = async (library: PythonLibrary): Promise<Tags> => {
      const ours = { message: randomTag(), control: library === "ucxx" ? undefined : randomTag() };
      await endpoint.streamSend(encodeTags(ours), { signal });
      return ours;
    };

    const announced = library && (await announce(library));
    const theirs = await readTags(read);
    if (library && library !== libraryOf(theirs)) {
      throw new UcxError(
        "UCS_ERR_UNSUPPORTED",
        `${endpoint.name} speaks ${libraryOf(theirs)}, but the listener's library is "${library}"`,
      );
    }
    return { ours: announced ?? (await announce(libraryOf(theirs))), theirs };
  });
}

function randomTag(): bigint {
  return randomBytes(8).readBigUInt64LE();
}
