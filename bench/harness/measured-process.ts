import { Remote } from "../measured/remote.js";

/** The caller's UCX variables are dropped, so that every contestant runs at its defaults. */
export const MEASURED_ENV: Readonly<Record<string, string | undefined>> = {
  ...Object.fromEntries(
    Object.entries(process.env).map(([name, value]) => [
      name,
      name.startsWith("UCX_") ? undefined : value,
    ]),
  ),
  UCX_NET_DEVICES: process.platform === "linux" ? "lo" : undefined,
};

export const DEADLINE_MS = 40_000;

/** A module of measured/, run by plain Node in a process that is killed when a call fails. */
export class MeasuredProcess {
  readonly #remote: Remote;
  #hasFailed = false;

  constructor(module: string, nodeFlags: readonly string[], dist?: URL, onlyCpu?: number) {
    const url = new URL(`../measured/${module}.js`, import.meta.url);
    const env = { ...MEASURED_ENV, UCXJS_BENCH_DIST: dist?.href };
    // Explicit flags also keep this process's TypeScript loader from being inherited.
    const launch =
      onlyCpu === undefined
        ? { execArgv: nodeFlags }
        : {
            execPath: "taskset",
            execArgv: ["-c", String(onlyCpu), process.execPath, ...nodeFlags],
          };
    this.#remote = Remote.inProcess(url, { ...launch, env });
  }

  async call<T>(method: string, ...args: unknown[]): Promise<T> {
    let isLate = false;
    const deadline = setTimeout(() => {
      isLate = true;
      this.#remote.kill();
    }, DEADLINE_MS);
    try {
      return (await this.#remote.call(method, ...args)) as T;
    } catch (error) {
      this.#hasFailed = true;
      this.#remote.kill();
      throw isLate ? new Error(`${method}() did not end within ${DEADLINE_MS} ms`) : error;
    } finally {
      clearTimeout(deadline);
    }
  }

  async stop(): Promise<void> {
    if (!this.#hasFailed) await this.#remote.stop();
  }
}
