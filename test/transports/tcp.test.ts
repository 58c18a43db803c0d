import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { testWorker } from "../support/lanes.js";

/** The seconds until the kernel's keepalive probe, on the socket that has dialled `port`. */
function secondsToProbe(port: number): number {
  const remote = port.toString(16).toUpperCase().padStart(4, "0");
  const timer = new RegExp(`:${remote} 01 \\S+ 02:(\\w+)`).exec(
    readFileSync("/proc/net/tcp", "latin1"),
  );
  return parseInt(timer?.[1] ?? "", 16) / 100;
}

test.runIf(existsSync("/proc/net/tcp")).each([
  [500, 1],
  [20_600, 21],
  [40_000_000, 32_767],
])("tcp.keepIdleMs of %i has the kernel probe after %i s", async (keepIdleMs, seconds) => {
  const options = { transports: ["tcp"], tcp: { keepIdleMs } } as const;
  const listener = await (await testWorker(options)).listen();
  const { port } = listener;
  await Promise.all([listener.accept(), (await testWorker(options)).connect({ port })]);
  await expect
    .poll(() => secondsToProbe(port))
    .toSatisfy((left) => left <= seconds && left > seconds - 10);
});
