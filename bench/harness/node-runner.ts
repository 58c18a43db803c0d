import { MeasuredProcess } from "./measured-process.js";
import type { NodeEngine, Runner, Sample, Settings, Workload } from "./model.js";
import { distOf } from "./builds.js";
import { quantile } from "./statistics.js";

const FIRST_COUNT = 32;
/** An echo of a large value can take 50 ms. */
const FIRST_ECHOES = 4;
const WARM_UP_RUNS = 8;
/** As many as `ucx_perftest` takes its percentile from. */
const TIMED_ROUND_TRIPS = 2048;

export function pinnedCpus({ pinsNode, cpus }: Settings): Settings["cpus"] {
  return pinsNode ? cpus : undefined;
}

/** Keeps one contestant's processes for the whole row, so that they are warmed up only once. */
export class NodeRunner implements Runner {
  #process?: MeasuredProcess;
  #secondsPerIteration = 0;

  constructor(
    private readonly engine: NodeEngine,
    private readonly workload: Workload,
    private readonly settings: Settings,
  ) {}

  async prepare(): Promise<void> {
    const { engine, workload, settings } = this;
    this.#process = new MeasuredProcess(
      workload.pattern === "all-to-all" ? "mesh" : "pair",
      engine.module.startsWith("ucxjs") ? settings.nodeFlags : [],
      distOf(engine),
      workload.condition === "one core" ? (settings.cpus?.[0] ?? 0) : undefined,
    );
    await this.#process.call(
      "open",
      engine.module,
      workload,
      workload.condition ? undefined : pinnedCpus(settings),
    );

    // Several short runs, because V8 optimizes a function's entry as well as its loop.
    await this.#run(this.#leastCount);
    await this.#p99(FIRST_COUNT);
    // Each thread compiles its own code, and they share two cores.
    const seconds = (settings.warmUpSeconds * (workload.threads ?? 2)) / 2;
    const end = performance.now() + seconds * 1000;
    while (performance.now() < end) await this.#runFor(seconds / WARM_UP_RUNS);
  }

  async sample(): Promise<Sample> {
    return { ...(await this.#runFor(this.settings.sampleSeconds)), p99: await this.#p99() };
  }

  async close(): Promise<void> {
    await this.#process?.call("close");
    await this.#process?.stop();
  }

  get #leastCount(): number {
    return this.workload.value ? FIRST_ECHOES : FIRST_COUNT;
  }

  #runFor(seconds: number): Promise<Sample> {
    return this.#run(Math.max(this.#leastCount, Math.ceil(seconds / this.#secondsPerIteration)));
  }

  async #run(count: number): Promise<Sample> {
    const run = await this.#process!.call<{ seconds: number; cpuSeconds: number }>("run", count);
    this.#secondsPerIteration = run.seconds / count;
    const messages = count * messagesPerIteration(this.workload);
    return { time: run.seconds / messages, cpu: run.cpuSeconds / messages };
  }

  /** From a run of its own: reading the clock each time would show in a shared-memory mean. */
  async #p99(count = TIMED_ROUND_TRIPS): Promise<number | undefined> {
    const { pattern } = this.workload;
    if (pattern !== "ping-pong" && pattern !== "round-trip") return undefined;
    const laps = await this.#process!.call<number[]>("timeEach", count);
    return quantile(laps, 0.99) / messagesPerIteration(this.workload);
  }
}

function messagesPerIteration({ pattern, threads = 2 }: Workload): number {
  if (pattern === "all-to-all") return threads * (threads - 1);
  return pattern === "ping-pong" ? 2 : 1;
}
