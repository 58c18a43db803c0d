import { fileURLToPath } from "node:url";
import { ensureUcx, type UcxInstallation } from "../../test/interop/support/installations.js";
import { type Child, freePort, start } from "../../test/interop/support/processes.js";
import { CpuWatch } from "./cpu-watch.js";
import { DEADLINE_MS, MEASURED_ENV } from "./measured-process.js";
import type { PerftestEngine, Runner, Sample, Settings, Workload } from "./model.js";
import { distOf } from "./builds.js";

const TESTS: Readonly<Record<string, string>> = {
  "tag ping-pong": "tag_lat",
  "am ping-pong": "ucp_am_lat",
  "fetch-add round-trip": "ucp_fadd",
  "tag stream": "tag_bw",
  "put stream": "ucp_put_bw",
  "get stream": "ucp_get",
};

/** So many that perftest's warm-up ends by its clock and not by its count. */
const WARM_UP_ITERATIONS = 1e9;
const RESULT_LINE = /^ *\d+(?:, *[\d.]+){7} *$/m;

/** A perftest server serves one test, so every sample starts a new server and client. */
export class PerftestRunner implements Runner {
  #ucx!: UcxInstallation;
  #secondsPerIteration = 0;

  constructor(
    private readonly engine: PerftestEngine,
    private readonly workload: Workload,
    private readonly settings: Settings,
  ) {}

  /** A short run, to learn how many iterations fill a sample. */
  async prepare(): Promise<void> {
    const { link, size } = this.workload;
    this.#ucx = await ensureUcx(this.engine.version);
    const mostIterations = link !== "tcp" || this.engine.ucxjs === "client" ? 100_000 : 4_000;
    const count = Math.min(mostIterations, Math.ceil(2 ** 26 / size));
    await this.#run(count, count);
  }

  sample(): Promise<Sample> {
    const count = Math.ceil(this.settings.sampleSeconds / this.#secondsPerIteration);
    return this.#run(count, WARM_UP_ITERATIONS);
  }

  async close(): Promise<void> {}

  async #run(count: number, warmUpCount: number): Promise<Sample> {
    const port = await freePort();
    const server = this.#start("server", ["-p", String(port)]);
    const children = [server];
    let watch: CpuWatch | undefined;
    try {
      await server.waitForPort(port);
      const client = this.#start("client", this.#clientArguments(port, count, warmUpCount));
      children.push(client);
      watch = new CpuWatch(children.map((child) => child.process.pid!));
      const { line, at } = await resultOf(client);
      await Promise.all(children.map(expectSuccess));

      const { time, p99 } = parseResult(line);
      const { pattern } = this.workload;
      this.#secondsPerIteration = pattern === "ping-pong" ? 2 * time : time;
      const cores = watch.coresBetween(at - 1000 * count * this.#secondsPerIteration, at);
      return { time, cpu: cores && cores * time, p99: pattern === "stream" ? undefined : p99 };
    } finally {
      watch?.stop();
      await Promise.all(children.map((child) => child.stop()));
    }
  }

  #clientArguments(port: number, count: number, warmUpCount: number): string[] {
    const { operation, pattern, size, window } = this.workload;
    const test = TESTS[`${operation} ${pattern}`];
    return [
      ...["127.0.0.1", "-p", port, "-t", test, "-s", size, "-n", count],
      ...["-w", warmUpCount, "-R", 99, "-f", "-v"],
      ...(window ? ["-O", window] : []),
      ...(this.engine.ucxjs === "client" ? ["--ucx-version", this.engine.version] : []),
    ].map(String);
  }

  #start(role: "client" | "server", testArguments: string[]): Child {
    const { cpus, nodeFlags } = this.settings;
    const pinning = cpus ? ["-c", String(cpus[role === "client" ? 0 : 1])] : [];
    const args = [...testArguments, ...pinning];
    if (role !== this.engine.ucxjs) {
      const env = { ...MEASURED_ENV, ...this.#ucx.env, UCX_TLS: nativeTransports(this.workload) };
      return start(this.#ucx.bin("ucx_perftest"), args, { env, deadlineMs: DEADLINE_MS });
    }
    const cli = fileURLToPath(new URL("cli/main.js", distOf(this.engine)));
    const command = [...nodeFlags, cli, "perftest", ...args];
    const child = start(process.execPath, command, { env: MEASURED_ENV, deadlineMs: DEADLINE_MS });
    // V8's trace flags write to standard output.
    if (nodeFlags.length > 0) child.process.stdout.pipe(process.stdout, { end: false });
    return child;
  }
}

function nativeTransports({ link, size }: Workload): string {
  if (link === "tcp") return "tcp";
  return size > 8 ? "posix,cma" : "posix";
}

/** The client's final line of figures, and when it came. */
function resultOf(client: Child): Promise<{ line: string; at: number }> {
  return new Promise((resolve, reject) => {
    client.process.stdout.on("data", () => {
      const line = RESULT_LINE.exec(client.stdout)?.[0];
      if (line) resolve({ line, at: performance.now() });
    });
    void client.exited.then(({ output }) => reject(new Error(`no result came:\n${output}`)));
  });
}

async function expectSuccess(child: Child): Promise<void> {
  const { code, signal, output } = await child.exited;
  if (code !== 0) throw new Error(`perftest ended with ${signal ?? code}:\n${output}`);
}

/** Uses the overall message rate, which has more digits than the latency on shared memory. */
function parseResult(line: string): { time: number; p99: number } {
  const columns = line.split(",").map(Number);
  return { time: 1 / columns[7]!, p99: columns[1]! / 1e6 };
}
