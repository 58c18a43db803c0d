import { createHash } from "node:crypto";
import { hostname } from "node:os";
import { dataViewOf } from "../../base/bytes.js";
import { nanoseconds, uptime } from "../../base/node/unmocked.js";

// Threads share no variable, so each works out by itself which process it is in: from the host's
// name, the process id, and when the process started. A false match costs only a failed dial.

const FINGERPRINT_BYTES = 8;
const LOCATOR_BYTES = FINGERPRINT_BYTES + 8;
const START_TOLERANCE_MS = 2;

/** The two clocks are read a moment apart, so the tightest of a few tries is taken. */
function startedAtMs(): number {
  const before = nanoseconds();
  const estimates = Array.from({ length: 4 }, () => {
    const uptimeMs = uptime() * 1e3;
    return Number(nanoseconds()) / 1e6 - uptimeMs;
  });
  // A clock that stands still is a test's, which was put in before ucxjs was loaded.
  return nanoseconds() === before ? NaN : Math.min(...estimates);
}

export function processLocator(): Uint8Array {
  const locator = new Uint8Array(LOCATOR_BYTES);
  locator.set(
    createHash("sha256")
      .update(`${hostname()}:${process.pid}`)
      .digest()
      .subarray(0, FINGERPRINT_BYTES),
  );
  dataViewOf(locator).setFloat64(FINGERPRINT_BYTES, startedAtMs(), true);
  return locator;
}

export function isSameProcess(ours: Uint8Array, theirs: Uint8Array): boolean {
  if (theirs.length < LOCATOR_BYTES) return false;
  const [a, b] = [dataViewOf(ours), dataViewOf(theirs)];
  const drift = Math.abs(
    a.getFloat64(FINGERPRINT_BYTES, true) - b.getFloat64(FINGERPRINT_BYTES, true),
  );
  return a.getBigUint64(0) === b.getBigUint64(0) && !(drift >= START_TOLERANCE_MS);
}
