// examples/browser in Chromium, against a native UCX process.
import { cpSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { LOOPBACK, startOn } from "../interop/support/network.js";
import { freePort } from "../interop/support/processes.js";
import { compile } from "../interop/support/programs.js";
import { canUseLoopback, installationsUnderTest } from "../interop/support/versions.js";
import { projectWithUcxjs, ROOT } from "../support/project.js";
import { useChromium } from "./chromium.js";

const openPage = useChromium();
const project = projectWithUcxjs();
cpSync(join(ROOT, "examples/browser"), join(project, "examples/browser"), { recursive: true });

async function startRelay(ucxPort: number) {
  const program = join(project, "examples/browser/relay.js");
  const relay = startOn(LOOPBACK, [process.execPath, program, "--port=0", `--ucx-port=${ucxPort}`]);
  const [url] = await relay.waitForOutput(/http:\S+/);
  return { relay, url };
}

async function roundTrips(page: Page, atLeast: number): Promise<void> {
  await page.waitForFunction(
    `document.querySelector("#native .count").textContent >= ${atLeast} || document.querySelector(".stopped")`,
  );
  expect(await page.textContent("#status")).toMatch(/^Connected to .* over ws$/);
}

test("the browser example shows live round trips, until the native process goes", async (context) => {
  const ucx = installationsUnderTest().findLast(({ version }) => canUseLoopback(version));
  if (!ucx) return context.skip("no suitable UCX is installed");
  const port = await freePort();
  const program = compile(ucx, "echo", [join(ROOT, "examples/browser/echo.c")], ["-Wall"]);
  const echo = startOn(LOOPBACK, [program, `${port}`], { env: ucx.env });
  await echo.waitForOutput(/echoes on port/);
  const { relay, url } = await startRelay(port);

  const page = await openPage(context, url);
  await roundTrips(page, 2);
  await page.reload();
  await roundTrips(page, 10);
  for (const path of ["#relay", "#native"])
    expect(await page.textContent(`${path} .median`)).toMatch(/^\d+\.\d ms$/);
  expect(echo.stdout.match(/client: Success/g)).toHaveLength(2);

  await echo.stop();
  expect(await page.textContent("#status.stopped")).toMatch(/^Stopped: peer ws:/);
  expect(relay.isRunning).toBe(true);
});

test("the browser example says so when there is no native process", async (context) => {
  const { relay, url } = await startRelay(await freePort());
  const page = await openPage(context, url);
  expect(await page.textContent("#status.stopped")).toContain("the listener rejected it");
  await relay.waitForOutput(/ECONNREFUSED/);
  expect((await fetch(`${url}ucxjs/..%2fpackage.json`)).status).toBe(404);
});
