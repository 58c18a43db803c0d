import { chromium, type Browser, type Page } from "playwright-core";
import { afterAll, onTestFinished, type TestContext } from "vitest";
import { findOnPath } from "../interop/support/installations.js";

const OFFLINE = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

/** UCXJS_CHROMIUM names the program, if it is not on PATH. */
function findChromium(): string | undefined {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  return process.env.UCXJS_CHROMIUM ?? names.flatMap((name) => findOnPath(name))[0];
}

/** One browser for the test file. The result opens a page that lasts as long as the test. */
export function useChromium(): (context: TestContext, url: string) => Promise<Page> {
  let browser: Promise<Browser> | undefined;
  afterAll(async () => (await browser)?.close());
  return async (context, url) => {
    const executablePath = findChromium();
    if (!executablePath) context.skip("Chromium is not on PATH; install it or set UCXJS_CHROMIUM");
    browser ??= chromium.launch({ executablePath, args: OFFLINE });
    const page = await (await browser).newPage({ viewport: { width: 900, height: 460 } });
    onTestFinished(() => page.close());
    await page.goto(url);
    return page;
  };
}
