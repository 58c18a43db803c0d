import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, it } from "vitest";
import { cellsIn } from "../support/markdown.js";

const QUICK = fileURLToPath(new URL("../../bench/quick.ts", import.meta.url));

it("npm start prints a figure for ucxjs and for node:net in each row", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["--import", "tsx", QUICK]);
  const figure = (unit: string) => expect.stringMatching(`^[\\d,.]+ ${unit}$`);
  expect(cellsIn(stdout)).toEqual([
    ["Work", "ucxjs", "Bare node:net"],
    ["TCP, 8 B latency, tag", figure("µs"), figure("µs")],
    ["TCP, 8 B back to back", figure("M/s"), figure("M/s")],
    ["TCP, 1 MiB, tag", figure("MiB/s"), figure("MiB/s")],
  ]);
});
