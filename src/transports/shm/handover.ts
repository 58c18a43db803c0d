import * as threads from "node:worker_threads";
import { ignore } from "../../base/errors.js";
import type { Notes } from "../pipe.js";

const PORT_EVENT = "workerMessage";

interface Batch {
  readonly serial: number;
  readonly views: readonly Uint8Array[];
}

/** A lane's request for a port. The port comes back to `thread`, under the same `token`. */
interface PortRequest {
  readonly thread: number;
  readonly token: number;
}

interface Note {
  readonly batch?: Batch;
  readonly portRequest?: PortRequest;
}

/** This thread's requests that wait for their ports, by token. */
const requests = new Map<number, (port: threads.MessagePort) => void>();
let lastToken = 0;

function onPortEvent(message: { ucxjs?: number; port?: threads.MessagePort } | undefined): void {
  if (message?.ucxjs === undefined || !message.port) return;
  requests.get(message.ucxjs)?.(message.port);
  endRequest(message.ucxjs);
}

function endRequest(token: number): void {
  if (requests.delete(token) && requests.size === 0) process.off(PORT_EVENT, onPortEvent);
}

/**
 * Gives memory to the other thread of a lane, in order. A mailbox shares what is shared, but copies
 * the rest. Only a port can transfer it, so the first transfer asks the other thread for one.
 */
export class Handover {
  private given = 0;
  private taken = 0;
  private readonly arrived = new Map<number, Batch["views"]>();
  private input: threads.MessagePort | undefined = undefined;
  private output: threads.MessagePort | undefined = undefined;
  /** 0 until a port is asked for. */
  private token = 0;

  constructor(private readonly mailbox: Notes) {}

  give(views: readonly Uint8Array[], transferable: readonly ArrayBuffer[]): void {
    const batch: Batch = { serial: this.given++, views };
    if (transferable.length > 0 && this.output) this.output.postMessage(batch, transferable);
    else this.mailbox.post({ batch } satisfies Note);
    if (transferable.length > 0 && this.token === 0) this.askForPort();
  }

  take(): Batch["views"] | undefined {
    const serial = this.taken++;
    // Each way keeps its order, so the batch is at the front of one of them, if it has not been read.
    const next = this.input && threads.receiveMessageOnPort(this.input);
    if (next) this.onNote({ batch: next.message as Batch });
    if (!this.arrived.has(serial)) this.mailbox.drain();
    const views = this.arrived.get(serial);
    this.arrived.delete(serial);
    return views;
  }

  /** Gives whether the note was one of its own. */
  onNote({ batch, portRequest }: Note): boolean {
    if (batch) this.arrived.set(batch.serial, batch.views);
    if (portRequest) this.sendPort(portRequest).catch(ignore);
    return (batch ?? portRequest) !== undefined;
  }

  close(): void {
    endRequest(this.token);
    this.input?.close();
    this.output?.close();
    this.input = this.output = undefined;
    this.arrived.clear();
  }

  private askForPort(): void {
    const token = (this.token = ++lastToken);
    // The program's own listeners would hear our message.
    if (process.listenerCount(PORT_EVENT) > Math.sign(requests.size)) return;
    if (requests.size === 0) process.on(PORT_EVENT, onPortEvent);
    requests.set(token, (port) => (this.output = port));
    this.mailbox.post({ portRequest: { thread: threads.threadId, token } } satisfies Note);
  }

  /** Rejects within one thread, and before Node 20.19. The mailbox then goes on copying. */
  private async sendPort({ thread, token }: PortRequest): Promise<void> {
    const { port1, port2: port } = new threads.MessageChannel();
    this.input = port1;
    await threads.postMessageToThread(thread, { ucxjs: token, port }, [port]);
  }
}
