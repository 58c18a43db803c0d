// Threads that all send to one another at once. There are usually more than cores, so none is
// pinned.
import { cpuSeconds, now } from "./meters.js";
import { Remote } from "./remote.js";

export default class Mesh {
  #members;

  async open(contestant, workload) {
    const memberUrl = new URL(`./contestants/${contestant}-mesh.js`, import.meta.url);
    const { introduce } = await import(memberUrl);
    this.#members = Array.from({ length: workload.threads }, () => Remote.inThread(memberUrl));
    await introduce(this.#members, workload);
  }

  /** Each thread sends `count` messages to each of the others. */
  async run(count) {
    const cpuAtStart = cpuSeconds();
    const start = now();
    await Promise.all(this.#members.map((member) => member.call("run", count)));
    return { seconds: now() - start, cpuSeconds: cpuSeconds() - cpuAtStart };
  }

  async close() {
    await Promise.all(this.#members.map((member) => member.call("close")));
    await Promise.all(this.#members.map((member) => member.stop()));
  }
}
