import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { DEADLINE_MS, MEASURED_ENV } from "./measured-process.js";
import type { NodeEngine, Runner, Sample, Settings, Workload } from "./model.js";
import { distOf } from "./builds.js";
import { median } from "./statistics.js";

const PROCESSES_PER_TURN = 3;

/** Starts a new process for every figure, so that nothing is compiled or cached in it. */
export class ColdRunner implements Runner {
  constructor(
    private readonly engine: NodeEngine,
    private readonly workload: Workload,
    private readonly settings: Settings,
  ) {}

  /** Brings the files into the system's cache. */
  async prepare(): Promise<void> {
    await this.#run();
  }

  async sample(): Promise<Sample> {
    const times = [];
    const processes = this.workload.cold === "first second" ? 1 : PROCESSES_PER_TURN;
    while (times.length < processes) times.push(await this.#run());
    return { time: median(times) };
  }

  async close(): Promise<void> {}

  async #run(): Promise<number> {
    const { engine, workload, settings } = this;
    const program = fileURLToPath(new URL(`../measured/cold/${engine.module}.js`, import.meta.url));
    const flags = engine.module.startsWith("ucxjs") ? settings.nodeFlags : [];
    const env = { ...MEASURED_ENV, UCXJS_BENCH_DIST: distOf(engine).href };
    const options = { env, timeout: DEADLINE_MS };
    const { stdout } = await promisify(execFile)(process.execPath, [...flags, program], options);
    return JSON.parse(stdout)[workload.cold!];
  }
}
