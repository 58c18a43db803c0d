import { tmpdir } from "node:os";
import { join } from "node:path";

/** The longest path of a socket. Node cuts a longer one short without a word. */
export const MAX_PATH_BYTES = process.platform === "linux" ? 107 : 103;

/** Where any process of this host finds the socket of this name. On Linux and Windows it is no file. */
export function localPath(name: string): string {
  if (process.platform === "linux") return `\0${name}`;
  if (process.platform === "win32") return `\\\\.\\pipe\\${name}`;
  const path = join(tmpdir(), name);
  return Buffer.byteLength(path) <= MAX_PATH_BYTES ? path : join("/tmp", name);
}
