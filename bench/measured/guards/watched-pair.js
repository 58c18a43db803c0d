// A ucxjs pair under load or at rest, observed from both sides.
import { setTimeout as sleep } from "node:timers/promises";
import { now } from "../meters.js";
import Pair from "../pair.js";

const WARM_UP_SECONDS = 0.7;
const LOAD_SECONDS = 1.5;
const IDLE_SECONDS = 2;

export default class WatchedPair {
  #pair = new Pair(new URL("./watched-side.js", import.meta.url));
  #count = 64;

  async underLoad({ workload, cpus }) {
    await this.#pair.open("ucxjs", workload, cpus);
    const warm = await this.#watchLoad(WARM_UP_SECONDS);
    const before = await this.#onBothSides("retainedMemory");
    const loaded = await this.#watchLoad(LOAD_SECONDS);
    const after = await this.#onBothSides("retainedMemory");
    await this.#pair.close();

    const onWorseSide = (growth) => Math.max(growth(0), growth(1));
    return {
      latenessMs: loaded.flatMap((side) => side.latenessMs),
      ownLatenessMs: loaded.flatMap((side) => side.ownLatenessMs),
      retainedGrowth: onWorseSide((side) => after[side].total - before[side].total),
      residentGrowth: onWorseSide((side) => loaded[side].peakResident - warm[side].peakResident),
    };
  }

  /** The share of one core that both sides use together, right after traffic has stopped. */
  async atRest({ workload, cpus }) {
    await this.#pair.open("ucxjs", workload, cpus);
    await this.#watchLoad(WARM_UP_SECONDS);
    const before = await this.#onBothSides("cpuSeconds");
    const start = now();
    await sleep(IDLE_SECONDS * 1000);
    const after = await this.#onBothSides("cpuSeconds");
    const seconds = now() - start;
    await this.#pair.close();

    const [leader, follower] = after.map((used, side) => used - before[side]);
    return { coreShare: (workload.link === "shm" ? leader : leader + follower) / seconds };
  }

  /** Runs grow until one of them is a long unbroken stretch of load. */
  async #watchLoad(seconds) {
    await this.#onBothSides("startWatching");
    for (const end = now() + seconds; now() < end;) {
      const run = await this.#pair.run(this.#count);
      if (run.seconds < seconds / 4) this.#count *= 2;
    }
    return this.#onBothSides("stopWatching");
  }

  #onBothSides(method) {
    return Promise.all([this.#pair.leader[method](), this.#pair.follower.call(method)]);
  }
}
