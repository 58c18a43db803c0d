import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";
import { ignore } from "../../base/errors.js";
import type { Pipe } from "../pipe.js";
import { Doorbell } from "../ring/doorbell.js";
import type { RingEnvironment } from "../ring/ring-pipe.js";
import { bind } from "../socket/bind.js";
import { dialPatiently } from "../socket/local-dial.js";
import { localPath } from "../socket/local-path.js";
import { isSameProcess, processLocator } from "../socket/process-identity.js";
import { socketError } from "../socket-error.js";
import type { Shortcut, TransportKind } from "../transport.js";
import { Mailbox } from "./mailbox.js";
import { returnRing, takeRing } from "./ring-pool.js";
import { ShmPipe } from "./shm-pipe.js";

interface ShmSetup extends RingEnvironment {
  readonly uuid: bigint;
  readonly shm: { readonly ringBytes: number };
  readonly tcp: { readonly useDescriptors: boolean };
}

/** The dialler posts this to the other worker's mailbox, and then sends the secret on the socket. */
interface Invitation {
  readonly secret: string;
  readonly toAcceptor: Uint8Array;
  readonly toDialler: Uint8Array;
}

const SECRET_BYTES = randomUUID().length;
/** A socket that shows no secret is dropped after this. */
const SECRET_MS = 30_000;

function nameOf(uuid: bigint): string {
  return `ucxjs-${uuid.toString(16)}`;
}

function openDoorbell(from: string | Socket, { tcp }: ShmSetup): Doorbell {
  return Doorbell.open(from, tcp.useDescriptors);
}

/** Joins workers on any two threads of a process. */
export const shm: TransportKind<ShmSetup> = {
  name: "shm",
  // To avoid one of UCX's ways to share memory is not to avoid shared memory.
  aliases: {
    include: ["sm", "mm", "posix", "sysv", "xpmem", "cma", "knem"],
    exclude: ["sm", "mm"],
  },
  open: (setup) => ({ shortcut: new ShmShortcut(setup) }),
};

class ShmShortcut implements Shortcut {
  readonly name = "shm";
  readonly latencyUs = 0.5;
  readonly reach = "the peer is in this process";
  readonly locator = processLocator();
  private acceptor: Acceptor | undefined = undefined;
  private closed = false;

  constructor(private readonly setup: ShmSetup) {}

  obstacle(_uuid: bigint, locator: Uint8Array): string | undefined {
    return isSameProcess(this.locator, locator) ? undefined : "the peer is in another process";
  }

  async listen(onPipe: (pipe: Pipe) => void): Promise<void> {
    if (this.closed) return;
    const acceptor = (this.acceptor ??= new Acceptor(this.setup.uuid, this.setup, onPipe));
    try {
      await acceptor.listening;
    } catch (error) {
      acceptor.close();
      this.acceptor = undefined;
      throw socketError("open the shm transport's socket", error);
    }
  }

  async connect(uuid: bigint, signal: AbortSignal): Promise<Pipe> {
    let doorbell: Doorbell;
    try {
      doorbell = await dialPatiently(() => this.dial(uuid, signal), this.setup.loop, signal);
    } catch (error) {
      signal.throwIfAborted();
      throw socketError("reach the peer's thread", error);
    }
    const { socket } = doorbell;
    const { ringBytes } = this.setup.shm;
    const invitation: Invitation = {
      secret: randomUUID(),
      toAcceptor: takeRing(ringBytes),
      toDialler: takeRing(ringBytes),
    };
    const pipe = new ShmPipe(
      doorbell,
      invitation.secret,
      { input: invitation.toDialler, output: invitation.toAcceptor },
      this.setup,
    );
    socket.once("close", () => [invitation.toAcceptor, invitation.toDialler].forEach(returnRing));
    const mailbox = new Mailbox(nameOf(uuid));
    mailbox.post(invitation);
    mailbox.close();
    socket.write(invitation.secret);
    return pipe;
  }

  close(): void {
    this.closed = true;
    this.acceptor?.close();
  }

  private async dial(uuid: bigint, signal: AbortSignal): Promise<Doorbell> {
    const doorbell = openDoorbell(localPath(nameOf(uuid)), this.setup);
    try {
      await once(doorbell.socket, "connect", { signal });
      return doorbell;
    } catch (error) {
      doorbell.socket.destroy();
      throw error;
    }
  }
}

/** Another process can reach the socket, but cannot post the invitation that makes it a lane. */
class Acceptor {
  readonly listening: Promise<unknown>;
  private readonly server: Server;
  private readonly mailbox: Mailbox;
  private readonly invitations = new Map<string, Invitation>();
  private readonly untrack: () => void;
  private readonly unidentified = new Set<Socket>();

  constructor(
    uuid: bigint,
    private readonly environment: ShmSetup,
    private readonly onPipe: (pipe: Pipe) => void,
  ) {
    this.mailbox = new Mailbox(nameOf(uuid));
    this.mailbox.listen((note) =>
      this.invitations.set((note as Invitation).secret, note as Invitation),
    );
    this.server = createServer({ pauseOnConnect: true }, (socket) =>
      this.awaitSecret(openDoorbell(socket, environment)),
    ).on("error", ignore);
    this.untrack = environment.refs.track(this.server);
    this.listening = bind(this.server, { path: localPath(nameOf(uuid)) }, false);
  }

  close(): void {
    this.untrack();
    this.server.close();
    this.mailbox.close();
    for (const socket of this.unidentified) socket.destroy();
  }

  private awaitSecret(doorbell: Doorbell): void {
    const { socket } = doorbell;
    const { loop, refs } = this.environment;
    const cancel = loop.after(SECRET_MS, () => socket.destroy(), refs);
    const untrack = refs.track(socket);
    const settle = (): void => {
      cancel();
      untrack();
      this.unidentified.delete(socket);
      socket.off("close", settle);
    };
    let secret = "";
    doorbell.onBytes = (bytes, length) => {
      secret = (secret + Buffer.from(bytes.subarray(0, length)).toString("latin1")).slice(
        0,
        SECRET_BYTES,
      );
      if (secret.length < SECRET_BYTES) return;
      settle();
      this.admit(doorbell, secret);
    };
    this.unidentified.add(socket);
    socket.on("close", settle);
  }

  private admit(doorbell: Doorbell, secret: string): void {
    this.mailbox.drain();
    const invitation = this.invitations.get(secret);
    this.invitations.delete(secret);
    if (!invitation) doorbell.socket.destroy();
    else
      this.onPipe(
        new ShmPipe(
          doorbell,
          secret,
          { input: invitation.toAcceptor, output: invitation.toDialler },
          this.environment,
        ),
      );
  }
}
