/** Where a command writes. Each call takes whole lines, without the last line break. */
export interface Terminal {
  /** Results: standard output. */
  print(text: string): void;
  /** Warnings and errors: standard error. */
  warn(text: string): void;
}

export interface Command {
  readonly summary: string;
  readonly help: string;
  run(args: readonly string[], terminal: Terminal): Promise<void>;
}

/** The command line asks for something that is wrong or cannot be done, and nothing was run. */
export class UsageError extends Error {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
