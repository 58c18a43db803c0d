// One thread of the all-to-all mesh, with a MessageChannel to each of the others.
import { setImmediate as nextTurn } from "node:timers/promises";
import { createPayload } from "../payload.js";

/** Sends between turns of the event loop, so that a sender also receives. */
const BURST = 128;

export async function introduce(members, { size }) {
  const ports = members.map(() => []);
  for (let a = 0; a < members.length; a++) {
    for (let b = 0; b < a; b++) {
      const { port1, port2 } = new MessageChannel();
      ports[a].push(port1);
      ports[b].push(port2);
    }
  }
  await Promise.all(members.map((member, index) => member.call("open", size, ...ports[index])));
}

export default class Member {
  #ports;
  #payload;
  /** Goes below zero when others begin before this thread has been told to. */
  #awaited = 0;
  #finish;

  open(size, ...ports) {
    this.#payload = createPayload(size);
    this.#ports = ports;
    const onMessage = () => {
      if (--this.#awaited === 0) this.#finish();
    };
    for (const port of ports) port.on("message", onMessage);
  }

  async run(count) {
    const received = new Promise((resolve) => (this.#finish = resolve));
    this.#awaited += count * this.#ports.length;
    if (this.#awaited === 0) this.#finish();
    for (let i = 1; i <= count; i++) {
      for (const port of this.#ports) port.postMessage(this.#payload);
      if (i % BURST === 0) await nextTurn();
    }
    await received;
  }

  close() {
    for (const port of this.#ports) port.close();
  }
}
