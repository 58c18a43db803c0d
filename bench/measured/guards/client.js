// The other process of the guards that watch one worker.
import { createWorker } from "../library.js";
import { FLOOD_MESSAGE_BYTES, HOST, stamp, TAG } from "./traffic.js";

export default class Client {
  #worker;
  #sent = 0;

  /** Opens endpoints one after another, and sends one message on each. */
  async connect(port, count) {
    this.#worker = await createWorker();
    for (let i = 0; i < count; i++) {
      const endpoint = await this.#worker.connect({ host: HOST, port });
      await endpoint.tagSend(TAG, new Uint8Array(8));
    }
  }

  async flood(port, count) {
    this.#worker = await createWorker();
    const endpoint = await this.#worker.connect({ host: HOST, port });
    const message = Buffer.alloc(FLOOD_MESSAGE_BYTES);
    for (; this.#sent < count; this.#sent++) {
      await endpoint.tagSend(TAG, stamp(message, this.#sent));
    }
  }

  sent() {
    return this.#sent;
  }

  async close() {
    await this.#worker.close();
  }
}
