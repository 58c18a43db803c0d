// Programs whose real memory is measured, each in a process of its own.
import { inProcess } from "../support/elsewhere.js";

/** Runs in the child. The heap and the buffers that are left after a collection. */
async function retained() {
  const v8 = process.getBuiltinModule("node:v8");
  v8.setFlagsFromString("--expose-gc");
  const collect = process.getBuiltinModule("node:vm").runInNewContext("gc");
  // Buffers are freed by a sweep that ends only with the next collection.
  for (let round = 0; round < 2; round++) {
    collect();
    await new Promise((resolve) => setImmediate(resolve));
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

/** Runs in the child. Resolves once `count` has stood still for so long. */
async function plateau(count, ms) {
  for (let before; before !== count();) {
    before = count();
    await new Promise((resolve) => setTimeout(resolve, ms));
  }
}

/** As `inProcess`, and the body's tools have `retained` and `plateau` too. */
export function measured(body, data = {}, heapMib = 0) {
  const wrapped = `(ucx, data, tools) => (${body})(ucx, data, { ...tools, retained: ${retained}, plateau: ${plateau} })`;
  const shell = heapMib ? `export NODE_OPTIONS=--max-old-space-size=${heapMib}` : ":";
  return inProcess(wrapped, data, shell);
}
