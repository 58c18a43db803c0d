import { constants } from "node:os";

/** Where a command writes. Each call takes whole lines, without the last line break. */
export interface Terminal {
  /** Results: standard output. */
  print(text: string): void;
  /** Notes, warnings and errors: standard error. */
  warn(text: string): void;
  /** Shows progress on a line that the next output replaces. Only where standard error is a screen. */
  readonly status?: ((text: string) => void) | undefined;
}

export interface Command {
  readonly summary: string;
  readonly help: string;
  run(args: readonly string[], terminal: Terminal): Promise<void>;
}

/** The command line asks for something that is wrong or cannot be done, and nothing was run. */
export class UsageError extends Error {}

/** A flag of ucx_perftest that is well formed, and that ucxjs cannot honour. */
export class NotSupported extends UsageError {}

/** Nothing has failed, but not all that was asked for was done. */
export class Incomplete extends Error {
  constructor(
    message: string,
    readonly exitCode: number,
  ) {
    super(message);
  }
}

/** Ctrl-C, and what `timeout` sends. */
const INTERRUPTS = ["SIGINT", "SIGTERM"] as const;
/** A shell's exit code for a signal is this plus its number. */
const EXIT_BY_SIGNAL = 128;

/** Has an interrupt call `stop`, and not end the process. Gives a function that undoes that. */
export function onInterrupt(stop: (reason: Incomplete) => void): () => void {
  const interrupt = (signal: (typeof INTERRUPTS)[number]): void =>
    stop(new Incomplete("interrupted", EXIT_BY_SIGNAL + constants.signals[signal]));
  for (const signal of INTERRUPTS) process.once(signal, interrupt);
  return () => INTERRUPTS.forEach((signal) => process.off(signal, interrupt));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
