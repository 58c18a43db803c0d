// The other process of crowd.js.
import { createWorker, importRpc } from "../library.js";

const { createClient } = await importRpc();
const DIALS_AT_ONCE = 50;

export default class CrowdPeers {
  #endpoints = [];
  #aborter = new AbortController();

  async connect(port, count) {
    const worker = await createWorker({ transports: ["tcp"], spinUs: 0, onWarning() {} });
    const dialOn = async () => {
      while (count-- > 0) this.#endpoints.push(await worker.connect({ port }));
    };
    await Promise.all(Array.from({ length: DIALS_AT_ONCE }, dialOn));
  }

  poll(count) {
    const { signal } = this.#aborter;
    const clients = this.#endpoints.map((endpoint) => createClient(endpoint));
    for (let index = 0; index < count; index++)
      clients[index % clients.length].call("poll", undefined, { signal }).catch(() => {});
  }

  abort() {
    this.#aborter.abort();
  }
}
