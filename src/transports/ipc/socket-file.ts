// The file of a listener's `socketPath`.
import { once } from "node:events";
import { existsSync, linkSync, lstatSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { dirname, resolve } from "node:path";
import { invalid } from "../../base/errors.js";
import { show } from "../../base/text.js";
import { MAX_PATH_BYTES } from "../socket/local-path.js";

function isFile(path: string): boolean {
  return !path.startsWith("\0") && process.platform !== "win32";
}

/**
 * The path to give Node. It is absolute if that fits: Node takes "80" for a port, and on close it
 * removes a relative path from whichever folder is current by then.
 */
export function usablePath(path: string): string {
  if (path.includes("\0", 1) && isFile(path)) throw invalid(`socketPath ${show(path)} has a zero`);
  const absolute = isFile(path) ? resolve(path) : path;
  if (Buffer.byteLength(absolute) <= MAX_PATH_BYTES) return absolute;
  // The zero that ends a file's path starts an abstract name.
  const length = Buffer.byteLength(path) - (path.startsWith("\0") ? 1 : 0);
  if (length <= MAX_PATH_BYTES || process.platform === "win32") return path;
  throw invalid(`socketPath has ${length} bytes; this system takes ${MAX_PATH_BYTES}`);
}

/** libuv reports a missing folder as EACCES. */
export function assertFolder(path: string): void {
  if (isFile(path) && !existsSync(dirname(path)))
    throw invalid(`the folder of socketPath ${show(path)} does not exist`);
}

/** Removes the socket file of a process that has gone, and says whether it did. It removes nothing else. */
export async function removeIfStale(path: string): Promise<boolean> {
  const found = isFile(path) && lstatSync(path, { throwIfNoEntry: false, bigint: true });
  if (!found || !found.isSocket() || !(await refuses(path))) return false;
  // Of several servers that start at once, only one can make this link, and so none removes the winner's socket.
  const lock = `${path}.${found.ino}-${found.mtimeNs}`;
  try {
    linkSync(path, lock);
  } catch (error) {
    if (["EEXIST", "ENOENT"].includes((error as NodeJS.ErrnoException).code ?? "")) return false;
    // Not every system can link a socket.
  }
  try {
    const { ino, mtimeNs } = lstatSync(path, { throwIfNoEntry: false, bigint: true }) ?? {};
    if (ino !== found.ino || mtimeNs !== found.mtimeNs) return false;
    rmSync(path, { force: true });
    return true;
  } finally {
    rmSync(lock, { force: true });
  }
}

async function refuses(path: string): Promise<boolean> {
  const probe = connect({ path });
  const refused = await once(probe, "connect").then(
    () => false,
    (error: unknown) => (error as NodeJS.ErrnoException).code === "ECONNREFUSED",
  );
  probe.destroy();
  return refused;
}
