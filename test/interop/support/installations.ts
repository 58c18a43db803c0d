// Finds or fetches the releases of real UCX that the tests run against.
import { execFile, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

/** Every release that conda-forge has a build of; it has none of 1.21. */
export const ALL_VERSIONS: readonly string[] = [
  "1.12",
  "1.13",
  "1.14",
  "1.15",
  "1.16",
  "1.17",
  "1.18",
  "1.19",
  "1.20",
  "1.22",
];
export const CI_VERSIONS: readonly string[] = ["1.13", "1.18", "1.22"];

/** The ignored folder for fetched releases and compiled programs. */
export const NATIVE_DIR = fileURLToPath(new URL("../../../.native", import.meta.url));

/** Keeps native UCX on tcp over loopback, and lets it reuse a port at once. */
export const NATIVE_ENV: Readonly<Record<string, string>> = {
  UCX_TLS: "tcp",
  UCX_NET_DEVICES: "lo",
  UCX_TCP_CM_REUSEADDR: "y",
  UCX_WARN_UNUSED_ENV_VARS: "n",
};

export interface UcxInstallation {
  /** Major and minor, such as "1.18". */
  readonly version: string;
  readonly prefix: string;
  /** Variables to run its programs with, on top of the caller's own. */
  readonly env: Readonly<Record<string, string>>;
  /** The path of one of its programs, such as "ucx_perftest". */
  bin(name: string): string;
}

const PACKAGE_MANAGERS = ["micromamba", "conda"];
/** Written last, so that an interrupted fetch is not taken for an installation. */
const FETCHED_MARK = ".fetched";

export function isAtLeast(version: string, minimum: string): boolean {
  return version.localeCompare(minimum, "en", { numeric: true }) >= 0;
}

/** That release if it is on PATH or has been fetched. */
export function findUcx(version: string): UcxInstallation | undefined {
  const prefix = fetchedPrefix(version);
  return (
    installationsOnPath().find((installed) => installed.version === version) ??
    (existsSync(join(prefix, FETCHED_MARK)) ? installationAt(prefix, version) : undefined)
  );
}

/** That release, fetched from conda-forge if need be. Rejects with how to get it. */
export async function ensureUcx(version: string): Promise<UcxInstallation> {
  return findUcx(version) ?? (await fetchUcx(version));
}

async function fetchUcx(version: string): Promise<UcxInstallation> {
  const manager = PACKAGE_MANAGERS.find((name) => findOnPath(name).length > 0);
  if (process.platform !== "linux" || manager === undefined) {
    throw new Error(
      `UCX ${version} is not installed and cannot be fetched. On Linux, put its ucx_info on PATH ` +
        `(Debian: ucx-utils and libucx-dev), or install micromamba or conda for the tests to fetch it.`,
    );
  }
  const prefix = fetchedPrefix(version);
  mkdirSync(NATIVE_DIR, { recursive: true });
  rmSync(prefix, { recursive: true, force: true });
  // Dependencies are named one by one: the declared ones of old releases include 2 GB of CUDA.
  const packages = [`ucx=${version}`, "libstdcxx", "libgcc", "libgomp", "libnuma"];
  const options = ["--yes", "--quiet", "--no-deps", "--override-channels", "-c", "conda-forge"];
  await promisify(execFile)(manager, ["create", "--prefix", prefix, ...options, ...packages]);
  if (versionOf(join(prefix, "bin", "ucx_info")) !== version) {
    throw new Error(`UCX ${version} was fetched into ${prefix}, but its ucx_info does not run.`);
  }
  writeFileSync(join(prefix, FETCHED_MARK), "");
  return installationAt(prefix, version);
}

function fetchedPrefix(version: string): string {
  return join(NATIVE_DIR, `ucx-${version}`);
}

function installationAt(prefix: string, version: string): UcxInstallation {
  return { version, prefix, env: NATIVE_ENV, bin: (name) => join(prefix, "bin", name) };
}

let onPath: UcxInstallation[] | undefined;

/** Only those with headers, because the tests compile programs against them. */
export function installationsOnPath(): UcxInstallation[] {
  return (onPath ??= findOnPath("ucx_info").flatMap((ucxInfo) => {
    const prefix = dirname(dirname(ucxInfo));
    const version = existsSync(join(prefix, "include/ucp/api/ucp.h")) && versionOf(ucxInfo);
    return version ? [installationAt(prefix, version)] : [];
  }));
}

function versionOf(ucxInfo: string): string | undefined {
  const { status, stdout } = spawnSync(ucxInfo, ["-v"], { encoding: "utf8" });
  return status === 0 ? /version\D*(\d+\.\d+)/i.exec(stdout)?.[1] : undefined;
}

export function findOnPath(program: string): string[] {
  const folders = (process.env.PATH ?? "").split(delimiter);
  return folders.map((folder) => join(folder, program)).filter((path) => existsSync(path));
}
