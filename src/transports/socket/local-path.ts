import { tmpdir } from "node:os";
import { join } from "node:path";

/** The longest path of a socket. Node cuts a longer one short without a word. */
export const MAX_PATH_BYTES = process.platform === "linux" ? 107 : 103;

/** Before 20.8, Node gives every abstract socket the same name, or refuses it. */
const hasAbstractNames =
  process.platform === "linux" && !/^20\.[0-7]\./.test(process.versions.node);

/** Where any process of this host finds the socket of this name. On Linux and Windows it is no file. */
export function localPath(name: string): string {
  if (hasAbstractNames) return `\0${name}`;
  if (process.platform === "win32") return `\\\\.\\pipe\\${name}`;
  const path = join(tmpdir(), name);
  return Buffer.byteLength(path) <= MAX_PATH_BYTES ? path : join("/tmp", name);
}
