import { Duplex } from "node:stream";
import type { ByteStream } from "../worker/platform.js";

interface Buffered {
  readonly chunk: Uint8Array;
}

/** An endpoint's byte stream as a Node stream. Destroying it leaves the endpoint open. */
export function createDuplex(
  endpoint: ByteStream,
  beforeClose: (lastCall: () => void) => void,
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
  const duplex = new Duplex({
    read() {
      endpoint.streamRecv(options).then(
        (bytes) => this.push(bytes),
        (error: unknown) => this.destroy(error as Error),
      );
    },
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
    // A peer's fault must not end the process for want of a listener.
  }).on("error", () => undefined);
  beforeClose(() => {
    const buffered = (duplex as Duplex & { writableBuffer: Buffered[] }).writableBuffer;
    if (buffered.length > 0 && !duplex.destroyed)
      early = { count: buffered.length, sent: send(buffered) };
  });
  return duplex;
}
