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

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
