import { readdirSync } from "node:fs";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";

export function activeResources(kind) {
  return process.getActiveResourcesInfo().filter((name) => name === kind).length;
}

/** A port that was closed is listed until the event loop has gone round. */
export async function openPorts() {
  await setImmediate();
  await setImmediate();
  return activeResources("TCPServerWrap");
}

export const openDescriptors = () => readdirSync("/dev/fd").length;

/** Waits for a state that has no promise of its own. The test's timeout bounds the wait. */
export async function until(condition) {
  while (!condition()) await sleep(2);
}
