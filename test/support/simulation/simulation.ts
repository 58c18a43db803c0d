import { NO_CONTEXT } from "../../../src/base/context.js";
import { createDuplex } from "../../../src/platform/duplex.js";
import { silentTracer, type Tracer } from "../../../src/protocols/peer/trace.js";
import { self } from "../../../src/transports/self/self-transport.js";
import type { Network } from "../../../src/transports/transport.js";
import {
  resolveSettings,
  type WorkerOptions,
  type WorkerSettings,
} from "../../../src/worker/options.js";
import { transportsFor, type Platform } from "../../../src/worker/platform.js";
import { Worker } from "../../../src/worker/worker.js";
import { Clock } from "./clock.js";
import type { Link, LinkOptions } from "./link.js";
import { SimulatedNetwork } from "./network.js";
import { Random } from "./random.js";
import { SimulatedSharedMemory } from "./shared-memory.js";
import { Thread } from "./thread.js";

export interface SimulationOptions {
  /** What differs from a loopback connection. A function is asked for each new link. */
  readonly link?: Partial<LinkOptions> | (() => Partial<LinkOptions>);
  /** How many operations a worker gets through before it has to yield to its event loop. */
  readonly operationsPerSlice?: number;
  readonly tracer?: Tracer;
}

const LOOPBACK: LinkOptions = {
  bufferBytes: 256 * 1024,
  latencyMs: 0.02,
  bytesPerMs: 2_000_000,
  splitChance: 0.3,
  batchBytes: 64 * 1024,
  inPlaceBytes: 32 * 1024,
  pieceBytes: 1024 * 1024,
};

/** The simulated shm lane would win every selection, so it has to be asked for. */
const DEFAULTS: WorkerOptions = { transports: ["self", "tcp"] };

/**
 * Real workers on simulated links and a virtual clock: no sockets and no sleeps. The same seed and
 * the same calls give the same run.
 */
export class Simulation {
  readonly clock = new Clock();
  readonly random: Random;
  readonly network: SimulatedNetwork;
  /** What workers without an `onError` or `onWarning` of their own have reported. */
  readonly warnings: unknown[] = [];
  private readonly sharedMemory = new Map<bigint, SimulatedSharedMemory>();
  private readonly threads = new Map<Worker, Thread>();

  constructor(
    seed: number,
    private readonly options: SimulationOptions,
  ) {
    const { link } = options;
    this.random = new Random(seed);
    this.network = new SimulatedNetwork(this.clock, this.random, () => ({
      ...LOOPBACK,
      ...(typeof link === "function" ? link() : link),
    }));
  }

  /** Virtual milliseconds since the start. */
  get now(): number {
    return this.clock.now;
  }

  get anyFrozen(): boolean {
    return [...this.threads.values()].some((thread) => thread.frozen);
  }

  /** A worker on a thread of its own. */
  readonly createWorker = async (options: WorkerOptions = {}): Promise<Worker> => {
    const settings = resolveSettings(options, DEFAULTS);
    const thread = this.createThread();
    const worker = new Worker(this.platform(thread, settings), settings, options);
    this.threads.set(worker, thread);
    return worker;
  };

  readonly sleep = (ms: number): Promise<void> => this.clock.sleep(ms);

  /** Stops time for good. Without this, an open endpoint's keepalive keeps the clock running. */
  readonly stop = (): void => this.clock.stop();

  /** The network, for a test that speaks the wire protocol itself. */
  rawNetwork(): Network {
    return this.network.viewFrom(this.createThread());
  }

  threadOf(worker: Worker): Thread {
    return this.threads.get(worker)!;
  }

  linksOf(worker: Worker): Link[] {
    const thread = this.threadOf(worker);
    return this.network.links.filter(
      ({ from, to }) => from.thread === thread || to.thread === thread,
    );
  }

  /** What a worker holds of the things that would keep a real process alive. */
  resourcesOf(worker: Worker): { timers: number; sockets: number; ports: number } {
    const thread = this.threadOf(worker);
    const open = this.network.links.flatMap(({ from, to, client, server }) => [
      from.thread === thread && !client.closed,
      to.thread === thread && !server.closed,
    ]);
    return {
      timers: thread.timers,
      sockets: open.filter(Boolean).length,
      ports: [...this.network.ports.values()].filter((port) => port.thread === thread).length,
    };
  }

  private createThread(): Thread {
    return new Thread(this.clock, this.options.operationsPerSlice ?? 1000);
  }

  private platform(thread: Thread, settings: WorkerSettings): Platform {
    const { network, sharedMemory } = this;
    const kinds = [
      self,
      {
        name: "shm",
        open: ({ uuid }) => ({
          shortcut: new SimulatedSharedMemory(uuid, thread, network, sharedMemory),
        }),
      },
      { name: "tcp", open: () => ({ network: network.viewFrom(thread) }) },
    ];
    return {
      scheduler: thread,
      random: (bytes) => this.random.fill(bytes),
      tracer: this.options.tracer ?? silentTracer,
      warn: (problem) => this.warnings.push(problem),
      captureContext: () => NO_CONTEXT,
      createDuplex,
      openTransports: transportsFor(kinds, settings, thread),
    };
  }
}

export function createSimulation(seed = 1, options: SimulationOptions = {}): Simulation {
  return new Simulation(seed, options);
}
