import assert from "node:assert/strict";
import { test } from "node:test";
import exchange from "./exchange.cjs";

test("loaded and used under mock timers, and then without", async ({ mock }) => {
  mock.timers.enable();
  const ucxjs = await import("ucxjs");
  assert.equal(await exchange(ucxjs), "exchanged");
  mock.timers.reset();
  assert.equal(await exchange(ucxjs), "exchanged");
});
