// The measuring loops. They know who sends when, and nothing of what is sent.
import type { Meter } from "./meter.js";
import type { Window } from "./window.js";

export type Role = "server" | "client" | "loopback";

export interface PingPongTraffic {
  /** Before the barrier that starts a run, since the peer's first message may overtake its word. */
  reset?(): void;
  send(iteration: number): Promise<unknown>;
  receive(iteration: number): Promise<unknown>;
}

export interface OneWayTraffic {
  reset?(): void;
  send(): Promise<unknown>;
  /** The client's part after its last iteration. */
  conclude(): Promise<void>;
  /** The server's part in a whole run. */
  serve(iterations: number): Promise<void>;
}

export interface Workload {
  reset(): void;
  run(iterations: number, meter: Meter): Promise<void>;
}

/** A send is not awaited before the receive is posted: a reply would then find none waiting. */
export function pingPong(traffic: PingPongTraffic, role: Role, sends: Window): Workload {
  const sendsFirst = role !== "client";
  return {
    reset: () => traffic.reset?.(),
    async run(iterations, meter) {
      for (let iteration = 0; iteration < iterations; iteration++) {
        if (!sendsFirst) await traffic.receive(iteration);
        if (sends.full) await sends.room();
        sends.add(traffic.send(iteration));
        if (sendsFirst) await traffic.receive(iteration);
        meter.tick();
      }
      await sends.drained();
    },
  };
}

export function oneWay(traffic: OneWayTraffic, role: Role, sends: Window): Workload {
  async function send(iterations: number, meter: Meter): Promise<void> {
    if (sends.size === 1) {
      for (let iteration = 0; iteration < iterations; iteration++) {
        await traffic.send();
        meter.tick();
      }
    } else {
      for (let iteration = 0; iteration < iterations; iteration++) {
        if (sends.full) await sends.room();
        sends.add(traffic.send());
        meter.tick();
      }
      await sends.drained();
    }
    await traffic.conclude();
  }
  return {
    reset: () => traffic.reset?.(),
    async run(iterations, meter) {
      await Promise.all([
        role !== "client" && traffic.serve(iterations),
        role !== "server" && send(iterations, meter),
      ]);
    },
  };
}
