import { UcxError } from "../../../src/base/errors.js";
import type { Group, Pipe, SideChannel } from "../../../src/transports/pipe.js";
import type { Shortcut } from "../../../src/transports/transport.js";
import type { SimulatedNetwork } from "./network.js";
import type { Thread } from "./thread.js";

const NO_ADDRESS = { host: "memory", port: 0 };

/** `members` are those who hear what it posts. */
class Mailbox implements Group {
  private readonly notes: object[] = [];
  private readonly listeners: ((note: unknown) => void)[] = [];

  constructor(
    protected readonly thread: Thread,
    private readonly members: Set<Mailbox>,
  ) {
    members.add(this);
  }

  post(note: object): void {
    for (const other of this.members) {
      if (other === this) continue;
      other.notes.push(note);
      other.thread.post(0.1, () => other.drain());
    }
  }

  listen(onNote: (note: unknown) => void): void {
    this.listeners.push(onNote);
  }

  drain(): void {
    for (let note; this.listeners.length > 0 && (note = this.notes.shift());)
      for (const listener of this.listeners) listener(note);
  }

  close(): void {
    this.members.delete(this);
    this.listeners.length = 0;
  }
}

const groupsByNetwork = new WeakMap<SimulatedNetwork, Map<string, Set<Mailbox>>>();

class SimulatedSideChannel extends Mailbox implements SideChannel {
  constructor(
    thread: Thread,
    members: Set<Mailbox>,
    private readonly network: SimulatedNetwork,
  ) {
    super(thread, members);
  }

  join(name: string): Group {
    const groups = groupsByNetwork.get(this.network) ?? new Map();
    groupsByNetwork.set(this.network, groups.set(name, groups.get(name) ?? new Set()));
    return new Mailbox(this.thread, groups.get(name));
  }

  awaitPeer(): Promise<void> {
    throw new Error("Simulated threads take turns, so none is ever found in an access.");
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
    const ends = new Set<Mailbox>();
    const [ours, theirs] = [this, target].map(
      ({ thread }) => new SimulatedSideChannel(thread, ends, this.network),
    );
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
