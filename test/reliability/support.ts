import { getHeapStatistics } from "node:v8";
import { onTestFinished } from "vitest";
import { Handshake } from "../../src/wireup/handshake.js";
import type { WorkerOptions } from "../../src/worker/options.js";
import type { ConnectOptions } from "../../src/worker/worker.js";
import { joinByListener } from "../support/lanes.js";
import {
  createSimulation,
  type Simulation,
  type SimulationOptions,
} from "../support/simulation/simulation.js";

export const NOTHING_HELD = { timers: 0, sockets: 0, ports: 0 };

/** The two protocols that a worker speaks. */
export const PROTOCOLS = [
  { name: "ucxjs's protocol", extensions: true },
  { name: "UCX's protocol", extensions: false },
];

export function simulate(options?: SimulationOptions) {
  const simulation = createSimulation(1, options);
  onTestFinished(simulation.stop);
  return simulation;
}

interface PairOptions extends SimulationOptions {
  readonly both?: WorkerOptions;
  readonly a?: WorkerOptions;
  readonly b?: WorkerOptions;
  readonly connect?: ConnectOptions;
}

/** Workers `a` and `b` on the virtual clock, joined through a listener of `b`. */
export async function simulatedPair(options: PairOptions = {}) {
  const simulation = simulate(options);
  const both = { transports: ["tcp"] as const, ...options.both };
  const a = await simulation.createWorker({ ...both, ...options.a });
  const b = await simulation.createWorker({ ...both, ...options.b });
  const [toB, toA] = await joinByListener(a, b, options.connect);
  await simulation.sleep(1);
  /** Cuts every link without a sign, until the returned function is called. */
  const partition = () => {
    const repairs = simulation.network.links.map((link) => link.stall());
    return () => repairs.forEach((repair) => repair());
  };
  return { simulation, sleep: simulation.sleep, a, b, toB, toA, partition };
}

/** Bytes in array buffers. Garbage can only make a later reading smaller. */
export function bufferMemory(): number {
  return getHeapStatistics().external_memory;
}

/** A connection that the test speaks on by itself. */
export async function dialRaw(simulation: Simulation, port: number): Promise<Handshake> {
  const { signal } = new AbortController();
  return new Handshake(await simulation.rawNetwork().connect({ host: "127.0.0.1", port }, signal));
}
