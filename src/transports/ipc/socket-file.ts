// The file of a listener's `socketPath`.
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, linkSync, lstatSync, rmSync, type BigIntStats } from "node:fs";
import { connect, type Server } from "node:net";
import { dirname, join, resolve } from "node:path";
import { ignore, invalid } from "../../base/errors.js";
import type { Scheduler } from "../../base/scheduler.js";
import { show } from "../../base/text.js";
import { bind } from "../socket/bind.js";
import { dialPatiently, errnoOf, pause } from "../socket/local-dial.js";
import { MAX_PATH_BYTES } from "../socket/local-path.js";

/** How often, and how far apart, to try for a path whose stale file another server is removing. */
const [MAX_TRIES, RETRY_MS] = [200, 5];
/** A cluster's primary closes the socket after its last worker has, and does not say when. */
const PRIMARY_CLOSES_AFTER_MS = [2, 20, 100];
/** How long a frozen primary, or a frozen worker beside this one, may hold up this one's exit. */
const CLUSTER_ANSWERS_WITHIN_MS = 5000;

/** What removes the files that this thread listens on. */
const removers = new Set<() => void>();
let removesAtExit = false;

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

/**
 * Listens on a path that other servers may want too, and that a cluster shares. Gives what closes it.
 *
 * The socket is bound under a private name, and linked to the path once it listens. So a file at
 * the path that refuses a dial is stale, and never a rival's between its bind and its listen. And
 * libuv, which removes the bound name on close, cannot remove a successor's socket.
 */
export async function listenOnPath(
  server: Server,
  path: string,
  scheduler: Scheduler,
): Promise<() => void> {
  const close = (): void => void server.close();
  const bindOverStale = (name: string): Promise<void> =>
    overStale(name, scheduler, () => bind(server, { path: name }, true));
  // Imported here, as it takes milliseconds that most programs need not spend.
  const inCluster = (await import("node:cluster")).default.isWorker;
  const alias = aliasOf(path, inCluster);
  let linked = false;
  try {
    if (isFile(path) && Buffer.byteLength(alias) <= MAX_PATH_BYTES) {
      await bindOverStale(alias);
      await overStale(path, scheduler, () => link(alias, path));
      linked = true;
    }
  } catch (error) {
    close();
    if (errnoOf(error) === "EADDRINUSE") throw error;
  }
  if (!linked) {
    // There is no room or no permission for a second name, or the system cannot link a socket.
    await bindOverStale(path);
    return close;
  }
  rmSync(alias, { force: true });
  if (inCluster) {
    server.once("close", () => void removeAfterPrimary(path, scheduler).catch(ignore));
    return close;
  }
  const remove = removerOf(path);
  return () => {
    remove();
    close();
  };
}

/** The workers of a cluster get one socket from their primary, if they ask for the same name. */
function aliasOf(path: string, inCluster: boolean): string {
  const seed = inCluster ? `${process.ppid}:${path}` : randomBytes(8);
  const name = createHash("sha256").update(seed).digest("base64url").slice(0, 7);
  return join(dirname(path), `.${name}`);
}

/** Another worker of the cluster may have made the link already, and then removed the alias. */
function link(alias: string, path: string): void {
  try {
    linkSync(alias, path);
  } catch (error) {
    const [theirs, ours] = [find(path), find(alias)];
    if (!ours || isSame(ours, theirs)) return;
    throw errnoOf(error) === "EEXIST"
      ? Object.assign(error as Error, { code: "EADDRINUSE" })
      : error;
  }
}

/** Runs `take` until it has the path, or something other than a stale socket has. */
async function overStale(path: string, scheduler: Scheduler, take: () => unknown): Promise<void> {
  for (let [tries, wasStale] = [1, true]; ; tries++) {
    try {
      await take();
      return;
    } catch (error) {
      if (errnoOf(error) !== "EADDRINUSE" || !wasStale || tries === MAX_TRIES) throw error;
    }
    if (tries > 1) await pause(scheduler, RETRY_MS);
    // A live socket gets one more try, as it may be the one that our own cluster has just made.
    wasStale = isFile(path) && (await removeIfStale(path, scheduler));
  }
}

/** Gives false if the path has a live socket or some other file, which it leaves alone. */
async function removeIfStale(path: string, scheduler: Scheduler): Promise<boolean> {
  const found = find(path);
  if (!found) return true;
  if (!found.isSocket() || (await isListening(path, scheduler))) return false;
  // Of several servers that start at once, only one can make this link, and so none removes the winner's socket.
  const lock = `${path}.${found.ino}-${found.mtimeNs}`;
  try {
    linkSync(path, lock);
  } catch (error) {
    if (errnoOf(error) === "EEXIST" || errnoOf(error) === "ENOENT") return true;
    // Not every system can link a socket, and the permission model may not allow the name.
    removeIfSame(path, found);
    return true;
  }
  try {
    removeIfSame(path, found);
  } finally {
    rmSync(lock, { force: true });
  }
  return true;
}

async function isListening(path: string, scheduler: Scheduler): Promise<boolean> {
  const probe = async (): Promise<void> => {
    const socket = connect({ path });
    // A full backlog is answer enough, where the system tells it from a refusal.
    await once(socket, "connect").catch((error: unknown) => {
      if (errnoOf(error) !== "EAGAIN") throw error;
    });
    socket.destroy();
  };
  return dialPatiently(probe, scheduler, new AbortController().signal).then(
    () => true,
    (error: unknown) => errnoOf(error) !== "ECONNREFUSED" && errnoOf(error) !== "ENOENT",
  );
}

async function removeAfterPrimary(path: string, scheduler: Scheduler): Promise<void> {
  // A busy primary has yet to hear of the close. An empty connection ends once it has, or a worker is left to take it.
  const empty = connect({ path }).end().resume();
  const cancel = scheduler.after(CLUSTER_ANSWERS_WITHIN_MS, () => empty.destroy());
  await once(empty, "close").catch(ignore).finally(cancel);
  for (const ms of PRIMARY_CLOSES_AFTER_MS) {
    await pause(scheduler, ms);
    if (await removeIfStale(path, scheduler)) return;
  }
}

/** Gives what removes the file that is at the path now. The thread's exit calls that too. */
function removerOf(path: string): () => void {
  const [absolute, ours] = [resolve(path), find(path)];
  const remove = (): void => {
    try {
      if (removers.delete(remove) && ours) removeIfSame(absolute, ours);
    } catch {
      // The folder is no longer ours to change. The next server replaces the file.
    }
  };
  removers.add(remove);
  if (!removesAtExit) process.on("exit", () => removers.forEach((each) => each()));
  removesAtExit = true;
  return remove;
}

function removeIfSame(path: string, file: BigIntStats): void {
  if (isSame(file, find(path))) rmSync(path, { force: true });
}

function find(path: string): BigIntStats | undefined {
  return lstatSync(path, { throwIfNoEntry: false, bigint: true });
}

/** A new file may get the inode of one that was just removed. */
function isSame(file: BigIntStats, other: BigIntStats | undefined): boolean {
  return file.ino === other?.ino && file.mtimeNs === other.mtimeNs;
}
