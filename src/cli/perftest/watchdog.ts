const CHECKS_PER_TIMEOUT = 10;

/**
 * Calls `onSilence` once `activity` has given the same number for `timeoutMs`; 0 never does. It
 * counts its own checks and not the time, so that a stall of this process is not held against the
 * peer. Returns the function that stops it.
 */
export function watchForSilence(
  timeoutMs: number,
  activity: () => number,
  onSilence: () => void,
): () => void {
  let latest = activity();
  let silentChecks = 0;
  const check = (): void => {
    const current = activity();
    silentChecks = current === latest ? silentChecks + 1 : 0;
    latest = current;
    if (silentChecks === CHECKS_PER_TIMEOUT) onSilence();
  };
  const timer = timeoutMs > 0 ? setInterval(check, timeoutMs / CHECKS_PER_TIMEOUT) : undefined;
  return () => clearInterval(timer);
}
