// Starts a thread or a process that answers both over ucxjs and over Node's own channel.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { fileURLToPath } from "node:url";
import { Worker as Thread } from "node:worker_threads";
import { ignore } from "../../base/errors.js";
import { onInterrupt } from "../command.js";
import { type Channel, portChannel, socketChannel } from "./channels.js";

export interface LocalPeer {
  readonly nodeChannel: Promise<Channel>;
  /** Rejects once the peer has ended, or has to. */
  readonly lost: Promise<never>;
  stop(): Promise<unknown>;
}

const ENTRY = new URL("./bench-peer.js", import.meta.url);

/** The peer connects to the ucxjs listener at `port`. */
export async function startPeer(transport: string, port: number): Promise<LocalPeer> {
  const argv = [transport, String(port)];
  if (transport === "shm") {
    const thread = new Thread(ENTRY, { argv });
    const nodeChannel = Promise.resolve(portChannel(thread));
    return { nodeChannel, lost: lossOf(thread), stop: () => thread.terminate() };
  }

  const server = transport === "tcp" ? createServer().listen(0, "127.0.0.1") : undefined;
  if (server) {
    await once(server, "listening");
    argv.push(String((server.address() as AddressInfo).port));
  }
  const child = spawn(process.execPath, [...process.execArgv, fileURLToPath(ENTRY), ...argv], {
    stdio: ["ignore", "ignore", "inherit", "pipe"],
  });
  const ended = lossOf(child);
  // An orphan would end too, but a container often has no init to reap it.
  let stopWatching = ignore;
  const interrupted = new Promise<never>((_, reject) => (stopWatching = onInterrupt(reject)));
  const socket = new Promise<Socket>((resolve) =>
    server ? server.once("connection", resolve) : resolve(child.stdio[3] as Socket),
  );
  return {
    nodeChannel: socket.then((opened) => socketChannel(opened.on("error", ignore))),
    lost: Promise.race([ended, interrupted]),
    stop() {
      server?.close();
      child.kill("SIGKILL");
      return ended.catch(stopWatching);
    },
  };
}

async function lossOf(peer: NodeJS.EventEmitter): Promise<never> {
  const [code, signal] = (await once(peer, "exit")) as [number | null, string | undefined];
  throw new Error(`the other side of the benchmark has ended (${signal ?? `exit code ${code}`})`);
}
