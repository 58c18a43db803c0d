/* global expect, test, vi */
import exchange from "./exchange.cjs";

test("loaded and used under fake timers, and then without", async () => {
  vi.useFakeTimers();
  const ucxjs = await import("ucxjs");
  expect(await exchange(ucxjs)).toBe("exchanged");
  vi.useRealTimers();
  expect(await exchange(ucxjs)).toBe("exchanged");
});
