// How the two ends of a local socket come to share memory:
//
//   acceptor ──▶ which process it is
//            ◀── where the dialler's new file is
//            ──▶ that it has mapped the file
//
// In place of any of these a side may say what stands in its way, and both stay on the socket.
import { closeSync } from "node:fs";
import { ignore, UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { decodeText } from "../../base/text.js";
import { encode, type Writer } from "../../base/writer.js";
import type { Pipe } from "../pipe.js";
import type { RingEnvironment } from "../ring/ring-pipe.js";
import { isSameProcess, processLocator } from "../socket/process-identity.js";
import { NodeSocketPipe } from "../socket/socket-pipe.js";
import type { Conversation, MemorySharing } from "../transport.js";
import { libcObstacle } from "./libc.js";
import { MappedPipe } from "./mapped-pipe.js";
import { createRings, openRings, TOKEN_BYTES, type MappedRings } from "./ring-file.js";

export interface MemorySetup extends RingEnvironment {
  readonly ipc: { readonly sharedMemory: boolean };
  readonly shm: { readonly ringBytes: number };
}

const [DECLINED, AGREED] = [0, 1];
const MAX_REASON_BYTES = 512;

const REASONS_BY_ERRNO: Partial<Record<string, string>> = {
  EACCES: "a process may not open the other's memory, as when they belong to different users",
  ENOENT: "a process is missing from /proc, as when they are in separate containers",
  ERR_ACCESS_DENIED: "the permission model keeps it from a part of /proc",
};

export class IpcMemory implements MemorySharing {
  constructor(private readonly setup: MemorySetup) {}

  get obstacle(): string | undefined {
    return this.setup.ipc.sharedMemory ? libcObstacle() : "ipc.sharedMemory is false";
  }

  async invite(socket: Pipe, peer: Conversation): Promise<Pipe | string> {
    const { obstacle } = this;
    if (obstacle !== undefined) return decline(peer, obstacle);
    agree(peer, (out) => out.raw(processLocator()));
    const offer = await peer.receive();
    if (offer.u8() !== AGREED) return reasonIn(offer);
    const [pid, fd, capacity] = [offer.u32(), offer.u32(), offer.u32()];
    let rings: MappedRings;
    try {
      rings = openRings({ pid, fd, capacity, token: offer.take(TOKEN_BYTES) });
    } catch (error) {
      if (error instanceof UcxError) throw error;
      return decline(peer, reasonFor(error));
    }
    agree(peer);
    return this.join(socket, rings);
  }

  async answer(socket: Pipe, peer: Conversation, invitation: Reader): Promise<Pipe | string> {
    const { obstacle } = this;
    if (invitation.u8() !== AGREED) return obstacle ?? reasonIn(invitation);
    if (obstacle !== undefined) return decline(peer, obstacle);
    if (isSameProcess(processLocator(), invitation.take(invitation.remaining)))
      return decline(peer, "both workers are in one process, which is what shm is for");
    let created: ReturnType<typeof createRings>;
    try {
      created = createRings(this.setup.shm.ringBytes);
    } catch (error) {
      return decline(peer, reasonFor(error));
    }
    const { file, rings } = created;
    let pipe: Pipe | undefined;
    try {
      agree(peer, (out) => out.u32(file.pid).u32(file.fd).u32(file.capacity).raw(file.token));
      const verdict = await peer.receive();
      return verdict.u8() === AGREED ? (pipe = this.join(socket, rings)) : reasonIn(verdict);
    } finally {
      closeSync(file.fd);
      if (!pipe) rings.unmap();
    }
  }

  private join(socket: Pipe, rings: MappedRings): Pipe {
    if (!(socket instanceof NodeSocketPipe)) throw new TypeError("the pipe is not a socket");
    return new MappedPipe(socket.intoDoorbell(), rings, this.setup);
  }
}

function agree(peer: Conversation, write: (out: Writer) => unknown = ignore): void {
  peer.send(encode((out) => write(out.u8(AGREED))));
}

function decline(peer: Conversation, reason: string): string {
  const text = Buffer.from(reason).subarray(0, MAX_REASON_BYTES);
  peer.send(encode((out) => out.u8(DECLINED).raw(text)));
  return reason;
}

function reasonIn(message: Reader): string {
  const text = message.take(Math.min(message.remaining, MAX_REASON_BYTES));
  return `the peer says: ${decodeText(text)}`;
}

function reasonFor(error: unknown): string {
  const { code = "", message } = error as NodeJS.ErrnoException;
  return REASONS_BY_ERRNO[code] ?? `the memory could not be mapped: ${message}`;
}
