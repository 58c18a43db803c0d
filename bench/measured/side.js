// One end of a measured pair. The leader listens and sends first; the follower connects.
//
// A contestant is a module with `lead(workload)`, which gives `{ contact, player }` with a promise
// for the player, and `follow(workload, contact)`, which gives the other player. A player has
// `run(count, laps)` and `close()`, and may have `verify()`.
import { cpuSeconds, now } from "./meters.js";
import { pinThread } from "./pin.js";

const load = (contestant) => import(`./contestants/${contestant}.js`);

export default class Side {
  #player;
  #running;
  #cpuAtStart;

  async lead(contestant, workload) {
    const { contact, player } = await (await load(contestant)).lead(workload);
    this.#player = player;
    return contact;
  }

  async follow(contestant, workload, contact) {
    this.#player = (await load(contestant)).follow(workload, contact);
    await this.#player;
  }

  /** Pinning comes last, because a thread inherits the cores of the one that starts it. */
  async settle(cpu) {
    this.#player = await this.#player;
    if (typeof cpu === "number") pinThread(cpu);
  }

  begin(count, laps) {
    this.#cpuAtStart = cpuSeconds();
    this.#running = this.#player.run(count, laps).then(now);
  }

  /** Resolves with the moment at which this side had done its part. */
  finished() {
    return this.#running;
  }

  /** Checks what arrived, and gives the CPU time since `begin`. */
  conclude() {
    const used = cpuSeconds() - this.#cpuAtStart;
    this.#player.verify?.();
    return used;
  }

  async close() {
    await this.#player.close();
  }
}
