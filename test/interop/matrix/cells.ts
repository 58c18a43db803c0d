// What the matrix runs, and the failures that it expects.
import { isAtomic, type Test } from "../../../src/cli/perftest/tests.js";
import { isAtLeast } from "../support/installations.js";

export const ROLES = ["client", "server"] as const;
export const VARIANTS = ["small", "large", "-e"] as const;

export interface Cell {
  readonly version: string;
  /** The side that ucxjs plays. */
  readonly role: (typeof ROLES)[number];
  readonly variant: (typeof VARIANTS)[number];
  readonly test: Test;
}

export interface CellResult extends Cell {
  /** "excepted" is a failure with a known cause, in a test that native also fails against itself. */
  readonly verdict: "passed" | "excepted" | "failed" | "skipped";
}

/** Atomics have no large form, so they take their other width. */
export function optionsOf({ test, variant }: Cell): string {
  const large = isAtomic(test.operation) ? "-s 4" : "-s 1048576";
  return `-t ${test.name} ${{ small: "-s 8", large, "-e": "-s 8 -e" }[variant]}`;
}

export interface Exception {
  readonly cause: string;
  covers(cell: Cell): boolean;
}

const isAtomicInPeerMode = ({ test, variant }: Cell) =>
  variant === "-e" && isAtomic(test.operation);

export const EXCEPTIONS: readonly Exception[] = [
  {
    cause:
      "The four atomic tests with a native client. From 1.16 native cannot start an atomic over " +
      'tcp in peer error mode ("cannot find remote protocol"), whoever the target is.',
    covers: (cell) =>
      isAtomicInPeerMode(cell) && cell.role === "server" && isAtLeast(cell.version, "1.16"),
  },
  {
    cause:
      "The four atomic tests with a native server. From 1.19 it ends each run with an atomic of " +
      "its own, which it cannot start either. 1.19 and 1.20 carry on; 1.22 fails the endpoint.",
    covers: (cell) =>
      isAtomicInPeerMode(cell) && cell.role === "client" && isAtLeast(cell.version, "1.22"),
  },
];
