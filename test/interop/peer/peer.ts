// A test's handle on a peer process.
import { createInterface } from "node:readline";
import type { Child } from "../support/processes.js";
import {
  type Args,
  type Commands,
  FAILURE_MARK,
  formatFields,
  parseFields,
  type Result,
} from "./commands.js";

export class PeerError extends Error {
  constructor(
    message: string,
    readonly pid: number | undefined,
    /** The UCX status of a failed operation; undefined for wrong bytes or a peer that has gone. */
    readonly status?: number,
  ) {
    super(message);
  }
}

interface Job {
  line: string;
  resolve(result: never): void;
  reject(error: PeerError): void;
}

export class Peer {
  private readonly jobs = new Map<number, Job>();
  private jobCount = 0;

  constructor(
    readonly kind: "native" | "ucxjs",
    readonly child: Child,
    readonly ip: string,
  ) {
    createInterface({ input: child.process.stdout }).on("line", (line) => this.onLine(line));
    void child.exited.then(() => this.failJobs());
  }

  call<Name extends keyof Commands>(command: Name, args: Args<Name>): Promise<Result<Name>> {
    const job = this.jobCount++;
    const line = formatFields({ job, command, ...args });
    return new Promise((resolve, reject) => {
      this.jobs.set(job, { line, resolve, reject });
      if (this.child.isRunning) this.child.process.stdin.write(`${line}\n`);
      else this.failJobs();
    });
  }

  /** All that it has printed besides answers: UCX's log, warnings, a crash report. */
  get log(): string {
    return this.child.output.replace(/^answer=.*\n/gm, "");
  }

  /** The commands that it has not answered. */
  get pending(): string[] {
    return [...this.jobs.values()].map(({ line }) => line);
  }

  /** Ends its input, and rejects unless it then exits with 0. */
  async finish(): Promise<void> {
    this.child.process.stdin.end();
    const { code, signal } = await this.child.exited;
    if (code !== 0) throw new Error(`${this.kind} peer ended with ${signal ?? code}\n${this.log}`);
  }

  private onLine(line: string): void {
    if (!line.startsWith("answer=")) return;
    const [fields = "", failure] = line.split(FAILURE_MARK);
    const { answer, ...result } = parseFields(fields);
    const job = this.jobs.get(answer as number)!;
    this.jobs.delete(answer as number);
    if (failure === undefined) job.resolve(result as never);
    else job.reject(this.errorFor(job, failure, result.status as number | undefined));
  }

  private failJobs(): void {
    const { exitCode, signalCode } = this.child.process;
    for (const job of this.jobs.values()) {
      job.reject(this.errorFor(job, `ended with ${signalCode ?? exitCode}`));
    }
    this.jobs.clear();
  }

  private errorFor({ line }: Job, message: string, status?: number): PeerError {
    const text = `${this.kind} peer: ${message}\n  in: ${line}\n${this.log}`;
    return new PeerError(text, this.child.process.pid, status);
  }
}
