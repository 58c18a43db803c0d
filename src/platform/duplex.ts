import { Duplex } from "node:stream";
import type { ByteStream } from "../worker/platform.js";

/** An endpoint's byte stream as a Node stream. Destroying it leaves the endpoint open. */
export function createDuplex(endpoint: ByteStream): Duplex {
  const controller = new AbortController();
  const options = { signal: controller.signal };
  return new Duplex({
    read() {
      endpoint.streamRecv(options).then(
        (bytes) => this.push(bytes),
        (error: unknown) => this.destroy(error as Error),
      );
    },
    writev(chunks, callback) {
      const parts = chunks.map(({ chunk }) => chunk as Uint8Array);
      endpoint.streamSend(parts, options).then(() => callback(), callback);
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
}
