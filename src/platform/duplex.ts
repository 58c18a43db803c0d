import { AsyncResource } from "node:async_hooks";
import { Duplex } from "node:stream";
import { copyOf } from "../base/bytes.js";
import type { ByteStream } from "../worker/platform.js";

interface Buffered {
  readonly chunk: Uint8Array;
}

/** An endpoint's byte stream as a Node stream. Destroying it leaves the endpoint open. */
export function createDuplex(stream: ByteStream): Duplex {
  const controller = new AbortController();
  const { signal } = controller;
  const send = (chunks: readonly Buffered[]): Promise<void> =>
    stream.send(
      chunks.map(({ chunk }) => chunk),
      signal,
    );
  /** The writes that were sent out of the duplex's buffer before their turn. */
  let early: { count: number; readonly sent: Promise<void> } | undefined;
  /** The latest chunks, as far as the duplex may have read them ahead, and the bytes yet to be pushed. */
  const taken: Uint8Array[] = [];
  let unpushed = 0;

  function onTaken(bytes: Uint8Array): void {
    let [kept, ahead] = [0, duplex.readableLength];
    while (ahead > 0 && kept < taken.length) ahead -= taken.at(-++kept)?.length ?? 0;
    taken.splice(0, taken.length - kept);
    taken.push(bytes);
    unpushed = bytes.length;
  }

  /** The stream goes on for `streamRecv` or the next duplex, and must have no hole. Decoded text has no length in bytes. */
  function returnReadAhead(): void {
    let ahead = unpushed + (duplex.readableEncoding ? 0 : duplex.readableLength);
    for (let bytes; ahead > 0 && (bytes = taken.pop()); ahead -= bytes.length)
      stream.unread(copyOf(bytes, Math.max(0, bytes.length - ahead), bytes.length));
  }

  const duplex: Duplex = new Duplex({
    // The end of the stream is the end of the endpoint, so nothing more can be written either.
    allowHalfOpen: false,
    // As with a socket, events come in the context in which it was made.
    read: AsyncResource.bind(() => {
      stream.read(signal, onTaken).then(
        (bytes) => {
          // As after a socket's `destroy`: a reader must not take what it has for the whole.
          if (!bytes && stream.wasForced()) duplex.destroy();
          if (duplex.destroyed) return;
          unpushed = 0;
          duplex.push(bytes);
          if (!bytes) duplex.read(0);
        },
        (error: unknown) => duplex.destroy(error as Error),
      );
    }),
    writev(chunks, callback) {
      const rest = chunks.slice(early?.count ?? 0);
      if (early) early.count -= chunks.length - rest.length;
      const sent = early && rest.length === 0 ? early.sent : send(rest);
      sent.then(() => callback(), callback);
    },
    final(callback) {
      stream.flush(signal).then(() => callback(), callback);
    },
    destroy(error, callback) {
      controller.abort();
      returnReadAhead();
      callback(error);
    },
  });
  stream.onOvertaking(() => {
    const buffered = (duplex as Duplex & { writableBuffer: Buffered[] }).writableBuffer;
    const unsent = duplex.destroyed ? [] : buffered.slice(early?.count ?? 0);
    if (unsent.length > 0) early = { count: buffered.length, sent: send(unsent) };
  });
  // A socket closes even if nobody reads it. Unread bytes may be meant for `streamRecv`.
  void stream.closed.then(() => stream.hasUnreadBytes() || (duplex.read(0) as unknown));
  return duplex;
}
