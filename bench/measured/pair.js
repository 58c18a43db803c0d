// Two sides of one contestant: the leader on this thread, the follower on another thread or in
// another process.
import { Laps, now } from "./meters.js";
import { Remote } from "./remote.js";

export default class Pair {
  #sideUrl;
  #sharesProcess;

  constructor(sideUrl = new URL("./side.js", import.meta.url)) {
    this.#sideUrl = sideUrl;
  }

  async open(contestant, workload, cpus) {
    const { default: Side } = await import(this.#sideUrl);
    this.#sharesProcess = workload.link === "shm";
    this.leader = new Side();
    this.follower = this.#sharesProcess
      ? Remote.inThread(this.#sideUrl)
      : Remote.inProcess(this.#sideUrl);

    const contact = await this.leader.lead(contestant, workload);
    await this.follower.call("follow", contestant, workload, contact);
    await Promise.all([this.leader.settle(cpus?.[0]), this.follower.call("settle", cpus?.[1])]);
  }

  /** From the first send until both sides are done, so the receiver has everything. */
  async run(count, laps) {
    const { leader, follower } = this;
    await follower.call("begin", count);
    const followerFinished = follower.call("finished");
    const start = now();
    leader.begin(count, laps);
    const ends = await Promise.all([leader.finished(), followerFinished]);

    const leaderCpu = leader.conclude();
    const followerCpu = await follower.call("conclude");
    return {
      seconds: Math.max(...ends) - start,
      cpuSeconds: this.#sharesProcess ? leaderCpu : leaderCpu + followerCpu,
    };
  }

  /** The duration of each of `count` round trips. */
  async timeEach(count) {
    const laps = new Laps(count + 1);
    await this.run(count + 1, laps);
    return laps.seconds();
  }

  async close() {
    await Promise.all([this.leader.close(), this.follower.call("close")]);
    await this.follower.stop();
  }
}
