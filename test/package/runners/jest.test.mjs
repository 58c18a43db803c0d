/* global expect, test */
// It runs as ESM, and as CommonJS through babel. Its timers are fake from before it is loaded.
import { jest } from "@jest/globals";
import * as ucxjs from "ucxjs";
import exchange from "./exchange.cjs";

test("under fake timers, and then without", async () => {
  expect(await exchange(ucxjs)).toBe("exchanged");
  jest.useRealTimers();
  expect(await exchange(ucxjs)).toBe("exchanged");
});

test("a warning and a signal cross jest's realm", async () => {
  const worker = await ucxjs.createWorker({ devices: ["nosuch0"] });
  await expect(worker.tagRecv(1, { signal: AbortSignal.abort("why") })).rejects.toBe("why");
  await worker.close();
});
