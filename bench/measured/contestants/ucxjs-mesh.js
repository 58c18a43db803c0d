// One thread of the all-to-all mesh, on ucxjs.
import assert from "node:assert/strict";
import { createWorker } from "../library.js";
import { allocate, createPayload } from "../payload.js";

const TAG = 1;

export async function introduce(members, { size }) {
  const addresses = await Promise.all(members.map((member) => member.call("open", size)));
  const othersOf = (index) => addresses.filter((_, other) => other !== index);
  await Promise.all(members.map((member, index) => member.call("connect", othersOf(index))));
}

export default class Member {
  #worker;
  #endpoints;
  #payload;
  #into;

  async open(size) {
    this.#payload = createPayload(size);
    this.#into = allocate(size);
    this.#worker = await createWorker();
    return this.#worker.getAddress();
  }

  async connect(addresses) {
    this.#endpoints = await Promise.all(
      addresses.map((address) => this.#worker.connect({ address })),
    );
    for (const endpoint of this.#endpoints) {
      await endpoint.ready;
      assert.equal(endpoint.lanes[0].transport, "shm", "the lane that wireup chose");
    }
  }

  async run(count) {
    await Promise.all([this.#send(count), this.#receive(count * this.#endpoints.length)]);
  }

  async #send(count) {
    for (let i = 0; i < count; i++) {
      for (const endpoint of this.#endpoints) await endpoint.tagSend(TAG, this.#payload);
    }
  }

  async #receive(count) {
    const options = { into: this.#into };
    for (let i = 0; i < count; i++) await this.#worker.tagRecv(TAG, options);
  }

  async close() {
    await this.#worker.close();
  }
}
