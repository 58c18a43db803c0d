// A message whose length does not fit a signed 32-bit integer.
import { test } from "vitest";
import { link } from "./peer/link.js";
import { exchange } from "./peer/scenarios.js";
import { startEither, startUcxjsPeer } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import type { UcxInstallation } from "./support/installations.js";

const SIZE = 2 ** 31 + 1;
const deadlineMs = 180_000;
const timeout = deadlineMs + 5000;

async function connectTo(ucx?: UcxInstallation) {
  return link(startUcxjsPeer({ deadlineMs }), startEither(ucx, { deadlineMs }));
}

test("2^31 + 1 bytes from ucxjs to ucxjs", { timeout }, async () => {
  await exchange(...(await connectTo()), 1n, SIZE);
});

describeEachUcx("2^31 + 1 bytes", (ucx) => {
  test("from ucxjs to native", { timeout }, async () => {
    await exchange(...(await connectTo(ucx)), 1n, SIZE);
  });

  test("from native to ucxjs", { timeout }, async () => {
    const [ucxjs, native] = await connectTo(ucx);
    await exchange(native, ucxjs, 1n, SIZE);
  });
});
