import { copy, dataViewOf } from "../../base/bytes.js";
import type { Refs } from "../../base/refs.js";
import type { Cancel } from "../../base/scheduler.js";
import type { PipeReceiver } from "../pipe.js";
import type { Doorbell } from "../ring/doorbell.js";
import { FRAMES_READ_BYTES, RingPipe, type RingEnvironment } from "../ring/ring-pipe.js";
import type { MappedRings } from "./ring-file.js";

/** The peer could change a frame between its check and its use, so frames are parsed in this copy. */
const scratch = new Uint8Array(FRAMES_READ_BYTES);
const scratchView = dataViewOf(scratch);
/** After a body comes the next one's header: read little, so that its bytes are copied only once too. */
const AFTER_BODY_BYTES = 512;
/** A ring whose writer has not been round it in this time gives its pages back. */
const TRIM_MS = 500;
/** Fewer touched bytes are not worth a timer. */
const MIN_TRIM_BYTES = 16 * 1024;

/** Rings between two processes. A frozen process keeps its socket, so this pipe cannot detect death. */
export class MappedPipe extends RingPipe {
  readonly transport = "ipc";
  readonly detectsDeath = false;
  private readonly refs: Refs;
  private afterBody = false;
  /** Written since the output's pages were last given back. */
  private touchedBytes = 0;
  private cancelTrim: Cancel | undefined = undefined;

  constructor(
    doorbell: Doorbell,
    private readonly rings: MappedRings,
    environment: RingEnvironment,
  ) {
    super(doorbell, rings, environment);
    this.refs = environment.refs;
  }

  override write(bytes: Uint8Array, start: number, end: number): number {
    const length = super.write(bytes, start, end);
    this.touchedBytes += length;
    if (this.cancelTrim === undefined && this.touchedBytes >= MIN_TRIM_BYTES) this.trimLater();
    return length;
  }

  protected deliver(receiver: PipeReceiver, available: number): number {
    const { bytes, position } = this.input;
    const destination = receiver.destination();
    const framesBytes = this.afterBody ? AFTER_BODY_BYTES : FRAMES_READ_BYTES;
    this.afterBody = destination !== undefined;
    if (destination === undefined) {
      const length = Math.min(available, framesBytes);
      copy(scratch, 0, bytes, position, position + length);
      receiver.onData(scratch, scratchView, 0, length);
      return length;
    }
    const length = Math.min(available, destination.length, this.strideBytes);
    copy(destination, 0, bytes, position, position + length);
    receiver.onFilled(length);
    return length;
  }

  protected release(): void {
    this.cancelTrim?.();
    this.touchedBytes = 0;
    this.doorbell.socket.destroy();
    this.rings.unmap();
  }

  /** Only the writer can do this safely: it alone knows that an empty ring stays empty meanwhile. */
  private trimLater(): void {
    const { output, touchedBytes } = this;
    const { capacity } = output;
    const trim = (): void => {
      this.cancelTrim = undefined;
      const busy = this.touchedBytes - touchedBytes >= capacity;
      if (busy || output.room(capacity) < capacity) this.trimLater();
      else {
        this.rings.discardOutput();
        this.touchedBytes = 0;
      }
    };
    this.cancelTrim = this.loop.after(TRIM_MS, trim, this.refs);
  }
}
