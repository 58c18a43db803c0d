type Check = (holds: boolean, otherwise: string) => void;

/**
 * Call it as `invariant?.(holds, otherwise)`. It is undefined unless a test has asked for it, and
 * then not even its arguments are evaluated.
 */
export let invariant: Check | undefined;

export function watchInvariants(onBroken: (what: string) => void): void {
  invariant = (holds, otherwise) => {
    if (!holds) onBroken(otherwise);
  };
}
