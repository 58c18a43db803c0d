import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { SMALL_OBJECT } from "./payload.js";
import { createValue } from "./values.js";
import { windowed } from "./windowed.js";

const BUFFER_BYTES = 16 * 1024 * 1024;

function valueFor({ value, buffer }) {
  if (!buffer) return value ? createValue(value) : SMALL_OBJECT;
  const Memory = buffer === "shared" ? SharedArrayBuffer : ArrayBuffer;
  return new Uint8Array(new Memory(BUFFER_BYTES)).fill(7);
}

/** The loop of a contestant whose `echo` gives its argument back. Only its first run is checked, which is not timed. */
export function echoLoop(workload, echo) {
  const { window = 1, buffer } = workload;
  let value = valueFor(workload);
  let checked = false;
  const run = windowed(window, async (count) => {
    for (let i = 0; i < count; i++) {
      const answer = await echo(value);
      if (buffer) value = answer;
    }
  });
  return async (count) => {
    await run(count);
    if (checked) return;
    checked = true;
    value = await echo(value);
    assert.ok(isDeepStrictEqual(value, valueFor(workload)), "the value arrived changed");
    value = valueFor(workload);
  };
}
