/** Calls `action` in the next microtask, but only if the promise has come to that outcome by now. */
export function ifAlready(
  outcome: "resolved" | "rejected",
  promise: Promise<unknown>,
  action: () => void,
): void {
  let already = true;
  promise.then(
    () => already && outcome === "resolved" && action(),
    () => already && outcome === "rejected" && action(),
  );
  void Promise.resolve().then(() => (already = false));
}
