import { createServer } from "node:net";
import { ignore } from "../../base/errors.js";
import { Reader } from "../../base/reader.js";
import { show } from "../../base/text.js";
import { encode } from "../../base/writer.js";
import type { Pipe } from "../pipe.js";
import { socketError } from "../socket-error.js";
import { bind } from "../socket/bind.js";
import { thisHost } from "../socket/host.js";
import { dialPatiently } from "../socket/local-dial.js";
import { localPath, MAX_PATH_BYTES } from "../socket/local-path.js";
import {
  NodeSocketPipe,
  type SocketEnvironment,
  type SocketTraits,
} from "../socket/socket-pipe.js";
import type { LocalSockets, MemorySharing, Server, Shortcut, TransportKind } from "../transport.js";
import { IpcMemory, type MemorySetup } from "./memory-sharing.js";
import { assertFolder, listenOnPath, usablePath } from "./socket-file.js";

interface IpcSetup extends MemorySetup {
  readonly uuid: bigint;
  readonly tcp: Pick<SocketEnvironment, "useDescriptors">;
}

const NOWHERE = { host: "", port: 0 };
/** The kernel takes about 200 KiB at a time, and what it refuses of a piece has to be copied aside. */
const TRAITS: SocketTraits = {
  transport: "ipc",
  tuning: { batchBytes: 127 * 1024, inPlaceBytes: 48 * 1024 },
  pieceBytes: 192 * 1024,
  device: "socket",
  local: NOWHERE,
  remote: NOWHERE,
};
const LOCATOR_BYTES = 16;

/** Joins the processes of one host, by Unix sockets or named pipes, and where it can by shared memory. */
export const ipc: TransportKind<IpcSetup> = {
  name: "ipc",
  // UCX's names for what reaches the other processes of a host.
  aliases: { include: ["sm", "shm"], exclude: ["sm", "shm"] },
  open: (setup) => {
    const { uuid, loop, refs, spinUs, tcp } = setup;
    const { useDescriptors } = tcp;
    const local = new IpcSockets({ loop, refs, spinUs, useDescriptors }, new IpcMemory(setup));
    return { local, shortcut: new IpcShortcut(uuid, local) };
  },
};

class IpcSockets implements LocalSockets {
  constructor(
    private readonly environment: SocketEnvironment,
    readonly memory: MemorySharing,
  ) {}

  async listen(path: string, onPipe: (pipe: Pipe) => void, shared: boolean): Promise<Server> {
    const file = usablePath(path);
    const server = createServer({ pauseOnConnect: true, allowHalfOpen: true }, (socket) => {
      const pipe = NodeSocketPipe.adopt(socket, this.environment, () => TRAITS);
      if (pipe) onPipe(pipe);
    });
    let stop = (): void => void server.close();
    try {
      assertFolder(file);
      if (shared) stop = await listenOnPath(server, file, this.environment.loop);
      else await bind(server, { path: file }, false);
    } catch (error) {
      throw socketError(`listen on ${show(path)}`, error);
    }
    server.on("error", ignore); // A failed accept costs that one client.
    const untrack = this.environment.refs.track(server);
    const close = (): void => {
      untrack();
      stop();
    };
    return { host: path, port: 0, close };
  }

  async connect(path: string, signal: AbortSignal): Promise<Pipe> {
    const file = usablePath(path);
    const { environment } = this;
    const dial = (): Promise<Pipe> =>
      NodeSocketPipe.dial({ path: file }, signal, environment, () => TRAITS);
    try {
      return await dialPatiently(dial, environment.loop, signal);
    } catch (error) {
      signal.throwIfAborted();
      throw socketError(`connect to ${show(path)}`, error);
    }
  }
}

/** An abstract name is filled up, as Node 20 pads a short one with zeros and later releases do not. */
function pathOf(uuid: bigint): string {
  const path = localPath(`ucxjs-ipc-${uuid.toString(16)}`);
  return path.startsWith("\0") ? path.padEnd(1 + MAX_PATH_BYTES, "-") : path;
}

class IpcShortcut implements Shortcut {
  readonly name = "ipc";
  readonly latencyUs = 6;
  readonly reach = "the peer is on this host";
  readonly locator: Uint8Array;
  private readonly identity = thisHost.identity();
  private server: Promise<Server> | undefined = undefined;
  private closed = false;

  constructor(
    private readonly uuid: bigint,
    private readonly sockets: LocalSockets,
  ) {
    this.locator = encode((out) => out.u64(this.identity.id).u64(this.identity.namespace));
  }

  obstacle(_uuid: bigint, locator: Uint8Array): string | undefined {
    if (locator.length < LOCATOR_BYTES) return "the peer does not say where it is";
    const { identity } = this;
    const reader = new Reader(locator);
    const [id, namespace] = [reader.bigint(), reader.bigint()];
    // If either side was not allowed to read which host it is on, only a dial can tell.
    if (identity.denied === true || id === identity.guess) return undefined;
    if (id !== identity.id) return "the peer is on another host";
    return namespace === identity.namespace
      ? undefined
      : "the peer is in another network namespace";
  }

  async listen(onPipe: (pipe: Pipe) => void): Promise<void> {
    if (this.closed) return;
    try {
      await (this.server ??= this.sockets.listen(pathOf(this.uuid), onPipe, false));
    } catch (error) {
      this.server = undefined;
      throw error;
    }
  }

  connect(uuid: bigint, signal: AbortSignal): Promise<Pipe> {
    return this.sockets.connect(pathOf(uuid), signal);
  }

  close(): void {
    this.closed = true;
    this.server?.then((server) => server.close(), ignore);
  }
}
