import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, it } from "vitest";

const QUICK = fileURLToPath(new URL("../../bench/quick.ts", import.meta.url));

it("npm start prints a figure for ucxjs and for node:net in each row", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["--import", "tsx", QUICK]);
  const rows = [...stdout.matchAll(/\| +[\d,.]+ (\S+) \| +[\d,.]+ \1 \|$/gm)];
  expect(rows.map(([, unit]) => unit)).toEqual(["µs", "M/s", "MiB/s"]);
});
