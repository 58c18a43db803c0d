import { UcxError } from "../../../src/base/errors.js";
import type { Pipe, SideChannel } from "../../../src/transports/pipe.js";
import type { Shortcut } from "../../../src/transports/transport.js";
import type { SimulatedNetwork } from "./network.js";
import type { Thread } from "./thread.js";

const NO_ADDRESS = { host: "memory", port: 0 };

class Mailbox implements SideChannel {
  other: Mailbox = this;
  private readonly notes: object[] = [];
  private onNote: ((note: unknown) => void) | undefined = undefined;

  constructor(private readonly thread: Thread) {}

  post(note: object): void {
    const { other } = this;
    other.notes.push(note);
    other.thread.post(0.1, () => other.drain());
  }

  listen(onNote: (note: unknown) => void): void {
    this.onNote = onNote;
  }

  drain(): void {
    if (this.onNote) this.notes.splice(0).forEach(this.onNote);
  }
}

/** Stands in for the shm transport, so that redirects and loans of shared buffers are simulated too. */
export class SimulatedSharedMemory implements Shortcut {
  readonly name = "shm";
  readonly latencyUs = 0.5;
  readonly reach = "the peer is in this simulation";
  readonly locator = new Uint8Array(1);
  private onPipe: ((pipe: Pipe) => void) | undefined = undefined;

  constructor(
    private readonly uuid: bigint,
    private readonly thread: Thread,
    private readonly network: SimulatedNetwork,
    private readonly listening: Map<bigint, SimulatedSharedMemory>,
  ) {}

  obstacle(): undefined {
    return undefined;
  }

  async listen(onPipe: (pipe: Pipe) => void): Promise<void> {
    this.onPipe = onPipe;
    this.listening.set(this.uuid, this);
  }

  async connect(uuid: bigint, signal: AbortSignal): Promise<Pipe> {
    signal.throwIfAborted();
    const target = this.listening.get(uuid);
    if (!target) throw new UcxError("UCS_ERR_NOT_CONNECTED", "the worker has gone");
    const { client, server } = this.network.join(
      { thread: this.thread, address: NO_ADDRESS },
      { thread: target.thread, address: NO_ADDRESS },
    );
    const [ours, theirs] = [new Mailbox(this.thread), new Mailbox(target.thread)];
    [ours.other, theirs.other] = [theirs, ours];
    const traits = { transport: "shm", device: "memory", detectsDeath: true };
    Object.assign(client, traits, { sideChannel: ours });
    Object.assign(server, traits, { sideChannel: theirs });
    target.thread.post(0.1, () => (target.onPipe ? target.onPipe(server) : server.close()));
    return client;
  }

  close(): void {
    this.onPipe = undefined;
    this.listening.delete(this.uuid);
  }
}
