import { withContext } from "../../base/errors.js";
import { IDLE, Job, type Work } from "../../base/ready-queue.js";
import type { Scheduler } from "../../base/scheduler.js";
import { ByteBuffer } from "../byte-buffer.js";
import { writeSeparately, type Pipe, type PipeReceiver } from "../pipe.js";
import type { Shortcut, TransportKind } from "../transport.js";

const CAPACITY = 320 * 1024;

/** One end of a pipe within a thread. What is written arrives at the end of the turn. */
class SelfPipe implements Pipe, Work {
  readonly transport = "self";
  readonly device = "memory";
  readonly tuning = { batchBytes: 32 * 1024, inPlaceBytes: 1024 };
  readonly pieceBytes = 128 * 1024;
  readonly detectsDeath = true;
  readonly grantsMemory = true;
  readonly other: SelfPipe;
  private readonly delivery: Job;
  private receiver: PipeReceiver | undefined = undefined;
  private inbox = new ByteBuffer();
  private delivering = new ByteBuffer();
  private deliveryDue = false;
  private awaitsRoom = false;
  private paused = false;
  private closed = false;

  constructor(
    private readonly scheduler: Scheduler,
    other?: SelfPipe,
  ) {
    this.delivery = new Job(scheduler.ready, this);
    this.other = other ?? new SelfPipe(scheduler, this);
  }

  attach(receiver: PipeReceiver): void {
    this.receiver = receiver;
    this.requestDelivery();
  }

  write(bytes: Uint8Array, start: number, end: number): number {
    const { other } = this;
    if (other.closed) return end - start;
    const taken = Math.min(end - start, CAPACITY - other.inbox.length);
    other.inbox.append(bytes, start, start + taken);
    other.requestDelivery();
    this.awaitsRoom = taken < end - start;
    return taken;
  }

  writeBoth(head: Uint8Array, tail: Uint8Array): number {
    return writeSeparately(this, head, tail);
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    this.requestDelivery();
  }

  close(): void {
    this.closed = true;
    this.receiver = undefined;
    this.inbox.release();
    this.other.requestDelivery();
  }

  endTurn(): void {
    this.deliveryDue = false;
    this.delivery.run();
  }

  step(): number {
    const { other, receiver, inbox } = this;
    const { length } = inbox;
    if (!receiver || this.paused || this.deliveryDue) return IDLE;
    if (length === 0) {
      if (other.closed) receiver.onEnd(undefined);
      return IDLE;
    }
    // A handler may write to this end while it reads from it.
    [this.inbox, this.delivering] = [this.delivering, inbox];
    receiver.onData(inbox.bytes, inbox.view, inbox.start, inbox.position);
    inbox.release();
    if (other.awaitsRoom) {
      other.awaitsRoom = false;
      other.receiver?.onWritable();
    }
    return length;
  }

  fail(error: unknown): void {
    this.receiver?.onEnd(withContext("the self lane", error));
  }

  private requestDelivery(): void {
    if (this.deliveryDue) return;
    this.deliveryDue = true;
    this.scheduler.atTurnEnd(this);
  }
}

class SelfShortcut implements Shortcut {
  readonly name = "self";
  readonly latencyUs = 0.1;
  readonly reach = "the peer is this worker";
  readonly locator = new Uint8Array(1);
  private onPipe: ((pipe: Pipe) => void) | undefined = undefined;

  constructor(
    private readonly uuid: bigint,
    private readonly scheduler: Scheduler,
  ) {}

  obstacle(uuid: bigint): string | undefined {
    return uuid === this.uuid ? undefined : "the peer is another worker";
  }

  listen(onPipe: (pipe: Pipe) => void): Promise<void> {
    this.onPipe = onPipe;
    return Promise.resolve();
  }

  connect(): Promise<Pipe> {
    const pipe = new SelfPipe(this.scheduler);
    if (this.onPipe) this.onPipe(pipe.other);
    else pipe.other.close();
    return Promise.resolve(pipe);
  }

  close(): void {
    this.onPipe = undefined;
  }
}

/** Joins a worker to itself. */
export const self: TransportKind<{ readonly uuid: bigint; readonly loop: Scheduler }> = {
  name: "self",
  open: ({ uuid, loop }) => ({ shortcut: new SelfShortcut(uuid, loop) }),
};
