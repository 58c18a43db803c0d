import { AsyncResource } from "node:async_hooks";
import { Duplex } from "node:stream";
import type { ByteStream, StreamHooks } from "../worker/platform.js";

interface Buffered {
  readonly chunk: Uint8Array;
}

/** An endpoint's byte stream as a Node stream. Destroying it leaves the endpoint open. */
export function createDuplex(
  endpoint: ByteStream,
  { beforeClose, hasUnreadBytes, wasForced }: StreamHooks,
): Duplex {
  const controller = new AbortController();
  const options = { signal: controller.signal };
  const send = (chunks: readonly Buffered[]): Promise<void> =>
    endpoint.streamSend(
      chunks.map(({ chunk }) => chunk),
      options,
    );
  /** The writes that a close has taken out of the stream's buffer before their turn. */
  let early: { count: number; readonly sent: Promise<void> } | undefined;
  const duplex: Duplex = new Duplex({
    // The end of the stream is the end of the endpoint, so nothing more can be written either.
    allowHalfOpen: false,
    // As with a socket, events come in the context in which it was made.
    read: AsyncResource.bind(() => {
      endpoint.streamRecv(options).then(
        (bytes) => {
          // As after a socket's `destroy`: a reader must not take what it has for the whole.
          if (!bytes && wasForced()) duplex.destroy();
          if (duplex.destroyed) return;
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
      endpoint.flush(options).then(() => callback(), callback);
    },
    destroy(error, callback) {
      controller.abort();
      callback(error);
    },
  });
  beforeClose(() => {
    const buffered = (duplex as Duplex & { writableBuffer: Buffered[] }).writableBuffer;
    if (buffered.length > 0 && !duplex.destroyed)
      early = { count: buffered.length, sent: send(buffered) };
  });
  // A socket closes even if nobody reads it. Unread bytes may be meant for `streamRecv`.
  void endpoint.closed.then(() => hasUnreadBytes() || (duplex.read(0) as unknown));
  return duplex;
}
