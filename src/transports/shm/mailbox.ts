import { BroadcastChannel, receiveMessageOnPort, type MessagePort } from "node:worker_threads";
import type { Group } from "../pipe.js";

/** A named channel that any thread of the process can open, and that can be read without waiting. */
export class Mailbox implements Group {
  private readonly channel: BroadcastChannel;
  private readonly listeners: ((note: unknown) => void)[] = [];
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
    this.listeners.push(onNote);
  }

  drain(): void {
    const port = this.channel as unknown as MessagePort;
    if (this.early.length > 0) for (const note of this.early.splice(0)) this.deliver(note);
    for (let next; !this.closed && (next = receiveMessageOnPort(port));) this.deliver(next.message);
  }

  close(): void {
    this.closed = true;
    this.channel.close();
  }

  protected deliver(note: unknown): void {
    if (this.listeners.length === 0) this.early.push(note);
    for (const listener of this.listeners) listener(note);
  }
}
