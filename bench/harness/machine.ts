// What the figures were measured on.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import os from "node:os";
import { findUcx } from "../../test/interop/support/installations.js";

/** The first two cores that this process may use, where threads can be pinned. */
export function defaultCpus(): [number, number] | undefined {
  const { status, stdout } = spawnSync("taskset", ["--pid", String(process.pid)], {
    encoding: "utf8",
  });
  if (status !== 0) return undefined;
  const mask = BigInt(`0x${stdout.trim().split(" ").at(-1)}`);
  const bits = [...mask.toString(2)].reverse();
  const [first, second] = bits.flatMap((bit, cpu) => (bit === "1" ? [cpu] : []));
  return first === undefined || second === undefined ? undefined : [first, second];
}

export function describeMachine(): string {
  const memory = `${Math.round(os.totalmem() / 2 ** 30)} GiB`;
  const kernel = `${os.type()} ${/^\d+\.\d+/.exec(os.release())?.[0]} on ${os.arch()}`;
  return `${os.availableParallelism()} cores of ${os.cpus()[0]?.model}, ${memory}, ${kernel}`;
}

/** Of Node, ucxjs, the given native releases and the rivals, as far as they are installed. */
export function findVersions(nativeVersions: readonly string[]): Record<string, string> {
  const rivals = Object.keys(readPackage("../")?.dependencies ?? {});
  const found = [
    ["Node", process.versions.node],
    ["ucxjs", readPackage("../../")?.version],
    ["UCX", nativeVersions.flatMap(fullUcxVersion).join(" and ")],
    ...rivals.map((name) => [name, readPackage(`../node_modules/${name}/`)?.version]),
  ];
  return Object.fromEntries(found.filter(([, version]) => version));
}

function readPackage(folder: string): { version?: string; dependencies?: object } | undefined {
  const url = new URL(`${folder}package.json`, import.meta.url);
  return existsSync(url) ? JSON.parse(readFileSync(url, "utf8")) : undefined;
}

function fullUcxVersion(version: string): string[] {
  const ucx = findUcx(version);
  if (ucx === undefined) return [];
  const { stdout } = spawnSync(ucx.bin("ucx_info"), ["-v"], { encoding: "utf8" });
  return [/\d+\.\d+\.\d+/.exec(stdout)?.[0] ?? version];
}
