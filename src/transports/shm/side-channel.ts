import type { Socket } from "node:net";
import type { Scheduler } from "../../base/scheduler.js";
import type { Group, SideChannel } from "../pipe.js";
import { Handover } from "./handover.js";
import { Mailbox } from "./mailbox.js";

const CHECK_MS = 1;

/** A lane's mailbox. It closes the lane's socket, which has to stay open to show a thread's end. */
export class ShmSideChannel extends Mailbox implements SideChannel {
  /** The open channel counts as one, and so does each wait. */
  private socketUsers = 1;
  private readonly handover = new Handover(this);

  constructor(
    name: string,
    private readonly socket: Socket,
    private readonly scheduler: Scheduler,
  ) {
    super(name);
  }

  give(views: readonly Uint8Array[], transferable: readonly ArrayBuffer[]): void {
    this.handover.give(views, transferable);
  }

  take(): readonly Uint8Array[] | undefined {
    return this.handover.take();
  }

  join(name: string): Group {
    return new Mailbox(name);
  }

  async awaitPeer(isDone: () => boolean): Promise<void> {
    this.socketUsers++;
    while (!isDone() && !this.socket.destroyed)
      await new Promise<void>((resolve) => this.scheduler.after(CHECK_MS, resolve));
    this.releaseSocket();
  }

  override close(): void {
    super.close();
    this.handover.close();
    this.releaseSocket();
  }

  protected override deliver(note: unknown): void {
    if (!this.handover.onNote(note as object)) super.deliver(note);
  }

  private releaseSocket(): void {
    if (--this.socketUsers === 0) this.socket.destroy();
  }
}
