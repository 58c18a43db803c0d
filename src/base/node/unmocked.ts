import { performance } from "node:perf_hooks";
import * as timers from "node:timers";
import { runInThisContext } from "node:vm";

// A test runner replaces the timers, and jest gives a program a `process` and a realm of its own.
// Node's own modules go on using the real ones, and so must whatever moves a connection on.

const realm = runInThisContext("globalThis") as typeof globalThis;

export const {
  nextTick,
  uptime,
  hrtime: { bigint: nanoseconds },
} = realm.process as {
  nextTick: (callback: () => void) => void;
  uptime: () => number;
  hrtime: { bigint: () => bigint };
};
export const { setTimeout, clearTimeout } = timers;
/** A spy is put on the object itself, and leaves the method of its class. */
const clock = Object.getPrototypeOf(performance) as typeof performance;
export const now = clock.now.bind(performance);
export const NodeError = realm.Error;
