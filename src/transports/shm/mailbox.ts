import { BroadcastChannel, receiveMessageOnPort, type MessagePort } from "node:worker_threads";
import type { SideChannel } from "../pipe.js";

/** A named channel that any thread of the process can open, and that can be read without waiting. */
export class Mailbox implements SideChannel {
  private readonly channel: BroadcastChannel;
  private onNote: ((note: unknown) => void) | undefined = undefined;
  /** Notes that came before anyone listened. */
  private readonly early: unknown[] = [];
  private closed = false;

  constructor(name: string) {
    this.channel = new BroadcastChannel(name);
    this.channel.onmessage = (event) => this.deliver((event as { data: unknown }).data);
    this.channel.unref();
  }

  post(note: object): void {
    if (!this.closed) this.channel.postMessage(note);
  }

  listen(onNote: (note: unknown) => void): void {
    this.onNote = onNote;
    for (const note of this.early.splice(0)) onNote(note);
  }

  drain(): void {
    const port = this.channel as unknown as MessagePort;
    for (let next; !this.closed && (next = receiveMessageOnPort(port));) this.deliver(next.message);
  }

  close(): void {
    this.closed = true;
    this.channel.close();
  }

  private deliver(note: unknown): void {
    if (this.onNote) this.onNote(note);
    else this.early.push(note);
  }
}
