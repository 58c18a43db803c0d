import { isMainThread } from "node:worker_threads";
import { afterwards } from "../../base/operation.js";
import type { PipeReceiver, SyncIo } from "../pipe.js";
import type { Doorbell } from "../ring/doorbell.js";
import {
  FRAMES_READ_BYTES,
  RingPipe,
  type RingEnvironment,
  type Rings,
} from "../ring/ring-pipe.js";
import { ShmSideChannel } from "./side-channel.js";

/** Rings between two threads, which trust each other, and a mailbox for their shared buffers. */
export class ShmPipe extends RingPipe {
  readonly transport = "shm";
  readonly detectsDeath = true;
  readonly sideChannel: ShmSideChannel;

  constructor(doorbell: Doorbell, name: string, rings: Rings, environment: RingEnvironment) {
    super(doorbell, rings, environment);
    this.sideChannel = new ShmSideChannel(name, doorbell.socket, environment.loop);
  }

  override openSyncIo(): SyncIo | undefined {
    // The main thread takes all the others with it.
    return isMainThread ? undefined : super.openSyncIo();
  }

  protected deliver(receiver: PipeReceiver, available: number): number {
    const { bytes, view, position } = this.input;
    const body = available > FRAMES_READ_BYTES ? (receiver.destination()?.length ?? 0) : 0;
    const most = Math.max(Math.min(body, this.strideBytes), FRAMES_READ_BYTES);
    const length = Math.min(available, most);
    receiver.onData(bytes, view, position, position + length);
    return length;
  }

  protected release(): void {
    afterwards(() => {
      this.input.release();
      this.output.release();
    });
    this.sideChannel.close();
  }
}
