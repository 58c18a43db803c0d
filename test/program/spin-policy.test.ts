// The policy against a model of threads on a virtual clock. Times are in milliseconds.
import { expect, test } from "vitest";
import { SpinPolicy } from "../../src/platform/spin-policy.js";

const SPIN = 0.1;
const POLL = 0.005;

class Thread {
  spun = 0;
  preempted = 0;
  private time = 0;
  private readonly policy: SpinPolicy;

  /** Its own clock reads `age` at the model's time 0. */
  constructor(
    private readonly age = 0,
    cores = 2,
  ) {
    const machine = { cores, timeOrigin: 1e12 - age, preemptions: () => this.preempted };
    this.policy = new SpinPolicy(machine, { now: () => this.time + age });
  }

  /** Waits from `start` for a message that comes at `end`, and gives whether it was awake for it. */
  waits(start: number, end: number): boolean {
    const { policy } = this;
    this.time = start;
    policy.onActivity();
    if (!policy.rests) policy.checkCore();
    if (policy.rests) return false;
    for (; this.time < end; this.time += POLL, this.spun += POLL) {
      if (policy.mayGoOn(this.time + this.age, SPIN)) continue;
      policy.onMiss();
      return false;
    }
    policy.onCatch(SPIN);
    return true;
  }
}

/** Two threads answer each other until `end`. Gives when each message came that had to wake one. */
function pingPong(end: number, wakeUp: number, work: (now: number) => number): number[] {
  const threads = [new Thread(37.3), new Thread(1234.9)];
  const wakeUps = [];
  for (let turn = 0, sent = 0, got = 0; got < end; turn++) {
    const answered = got + work(got);
    const awake = threads[turn % 2].waits(sent, answered);
    if (!awake) wakeUps.push(answered);
    [sent, got] = [answered, answered + (awake ? 0 : wakeUp)];
  }
  return wakeUps;
}

test.each([0.03, 0.15, 0.4])(
  "two threads that were slow find back to spinning, where a wake-up takes %d ms",
  (wakeUp) => {
    const wakeUps = pingPong(2000, wakeUp, (now) => (now < 1000 ? 3 : 0.01));
    expect(wakeUps.filter((time) => time < 1000).length).toBeGreaterThan(200);
    expect(wakeUps.filter((time) => time > 1300)).toEqual([]);
  },
);

test("one long pause costs one wake-up, however slow that is", () => {
  let paused = false;
  const work = (now) => (now > 500 && !paused ? ((paused = true), 5) : 0.01);
  expect(pingPong(1000, 0.4, work).filter((time) => time > 500)).toHaveLength(1);
});

test("short bursts with long gaps are still caught by spinning", () => {
  let count = 0;
  const wakeUps = pingPong(5000, 0.15, () => (++count % 21 === 0 ? 50 : 0.01));
  expect(wakeUps.filter((time) => time > 1000).length / (4000 / 50)).toBeLessThan(3);
});

test.each([0.2, 0.9, 5])(
  "after a burst, messages %d ms apart take a twentieth of a core at most",
  (gap) => {
    const thread = new Thread();
    for (let now = 0; now < 10; now += 0.01) thread.waits(now, now + 0.01);
    thread.spun = 0;
    for (let now = 10; now < 5010; now += gap) thread.waits(now, now + gap);
    expect(thread.spun / 5000).toBeLessThan(0.05);
  },
);

test("a thread that is preempted all the time hardly spins, though it would catch every answer", () => {
  const thread = new Thread();
  for (let now = 0; now < 2000; now += 0.02, thread.preempted++) thread.waits(now, now + 0.02);
  expect(thread.spun / 2000).toBeLessThan(0.02);
});

test("on one core there is no spin", () => {
  const thread = new Thread(0, 1);
  expect([thread.waits(0, 0.01), thread.waits(1e9, 1e9 + 0.01), thread.spun]).toEqual([
    false,
    false,
    0,
  ]);
});
