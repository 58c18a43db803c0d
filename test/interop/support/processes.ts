// Child processes that cannot outlive their deadline, and the ports they use.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

export interface StartOptions {
  /** On top of this process's variables; undefined removes one. */
  env?: Readonly<Record<string, string | undefined>>;
  cwd?: string;
  /** The process is killed when this has passed. Default 25 s, just inside a test's own timeout. */
  deadlineMs?: number;
}

export interface Outcome {
  code: number | null;
  signal: NodeJS.Signals | null;
  timedOut: boolean;
  stdout: string;
  stderr: string;
  /** Both streams, interleaved as they came. */
  output: string;
}

const POLL_MS = 5;
const running = new Set<Child>();
process.on("exit", () => running.forEach((child) => child.kill()));

export class Child {
  readonly process: ChildProcessWithoutNullStreams;
  /** Never rejects: a program that cannot be started has the reason in its output. */
  readonly exited: Promise<Outcome>;
  stdout = "";
  stderr = "";
  output = "";

  constructor(command: string, args: readonly string[], options: StartOptions = {}) {
    const { env, cwd, deadlineMs = 25_000 } = options;
    this.process = spawn(command, args, { cwd, env: { ...process.env, ...env } });
    running.add(this);
    for (const stream of ["stdout", "stderr"] as const) {
      this.process[stream].setEncoding("utf8").on("data", (text: string) => {
        this[stream] += text;
        this.output += text;
      });
    }
    this.process.on("error", (error) => (this.output += error.message));
    // Writing to a process that has died fails, and its outcome already tells of that.
    this.process.stdin.on("error", () => {});

    let timedOut = false;
    const deadline = setTimeout(() => {
      timedOut = true;
      this.kill();
    }, deadlineMs);
    this.exited = new Promise((resolve) => {
      this.process.on("close", (code, signal) => {
        clearTimeout(deadline);
        running.delete(this);
        const { stdout, stderr, output } = this;
        resolve({ code, signal, timedOut, stdout, stderr, output });
      });
    });
  }

  get isRunning(): boolean {
    return running.has(this);
  }

  kill(signal: NodeJS.Signals = "SIGKILL"): void {
    this.process.kill(signal);
  }

  /** Sends SIGSTOP and waits until it has taken effect. */
  async freeze(): Promise<void> {
    this.kill("SIGSTOP");
    const status = () => readFile(`/proc/${this.process.pid}/status`, "latin1");
    await this.poll("stopping", async () => /^State:\s+T/m.test(await status()));
  }

  /** Kills the process if it still runs, and waits until it has gone. */
  stop(): Promise<Outcome> {
    this.kill();
    return this.exited;
  }

  /** The first match in its output. Rejects if the process ends without one. */
  waitForOutput(pattern: RegExp): Promise<RegExpExecArray> {
    return this.poll(`printing ${pattern}`, () => pattern.exec(this.output));
  }

  /**
   * Reads the kernel's socket table for the process's network namespace. A trial connection would
   * not do: many UCX programs serve exactly one.
   */
  async waitForPort(port: number): Promise<void> {
    await this.poll(`listening on port ${port}`, () => isListening(port, this.process.pid));
  }

  private async poll<T>(what: string, probe: () => T | Promise<T>): Promise<NonNullable<T>> {
    for (;;) {
      const wasRunning = this.isRunning;
      const found = await probe();
      if (found) return found;
      if (!wasRunning) {
        throw new Error(
          `${this.process.spawnargs.join(" ")} ended before ${what}:\n${this.output}`,
        );
      }
      await sleep(POLL_MS);
    }
  }
}

export function start(command: string, args: readonly string[], options?: StartOptions): Child {
  return new Child(command, args, options);
}

export function run(
  command: string,
  args: readonly string[],
  options?: StartOptions,
): Promise<Outcome> {
  return start(command, args, options).exited;
}

/** Ends every process started here that still runs. */
export async function stopAll(): Promise<void> {
  await Promise.all([...running].map((child) => child.stop()));
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

async function isListening(port: number, pid: number | undefined): Promise<boolean> {
  const hexPort = port.toString(16).toUpperCase().padStart(4, "0");
  const listeningRow = new RegExp(`^ *\\d+: \\w+:${hexPort} \\w+:0000 0A `, "m");
  const tables = ["tcp", "tcp6"].map((name) =>
    readFile(`/proc/${pid}/net/${name}`, "latin1").catch(() => ""),
  );
  return (await Promise.all(tables)).some((table) => listeningRow.test(table));
}
