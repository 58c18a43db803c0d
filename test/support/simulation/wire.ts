import { Queue } from "../../../src/base/queue.js";
import type { Clock } from "./clock.js";
import type { Random } from "./random.js";

/** How a link behaves while nothing is wrong with it. */
export interface LinkShape {
  /** What each of the two kernels buffers for one direction. */
  readonly bufferBytes: number;
  readonly latencyMs: number;
  readonly bytesPerMs: number;
  /** How often a read or a segment ends at a random byte. */
  readonly splitChance: number;
}

/** What a wire tells the sockets at its ends. */
export interface WireEnds {
  onRoom(): void;
  onArrival(): void;
}

/** One direction of a connection: the sender's buffer, the network, and the receiver's buffer. */
export class Wire {
  /** Counts of bytes since the start. */
  written = 0;
  arrived = 0;
  consumed = 0;
  /** How the stream ends, once that news has reached the receiver. */
  end: "fin" | "reset" | undefined = undefined;
  private ending: "fin" | "reset" | undefined = undefined;
  private readonly chunks = new Queue<Uint8Array>();
  private stalls = 0;
  private moveDue = false;
  private trap: { readonly position: number; readonly spring: () => void } | undefined = undefined;

  constructor(
    private readonly clock: Clock,
    private readonly random: Random,
    private readonly shape: LinkShape,
    private readonly ends: WireEnds,
  ) {}

  get unread(): number {
    return this.arrived - this.consumed;
  }

  get room(): number {
    return this.shape.bufferBytes - (this.written - this.arrived);
  }

  write(bytes: Uint8Array, start: number, end: number): number {
    if (this.ending) return end - start;
    const taken = Math.min(end - start, this.room);
    if (taken > 0) this.chunks.push(Buffer.from(bytes.subarray(start, start + taken)));
    this.written += taken;
    this.requestMove();
    return taken;
  }

  /** How much of what has arrived the next read gets. */
  nextReadLength(): number {
    return this.split(this.unread);
  }

  /** Fills `target` with bytes that have arrived. */
  read(target: Uint8Array): void {
    for (let at = 0; at < target.length;) {
      const chunk = this.chunks.shift()!;
      const taken = Math.min(chunk.length, target.length - at);
      target.set(taken < chunk.length ? chunk.subarray(0, taken) : chunk, at);
      if (taken < chunk.length) this.chunks.unshift(chunk.subarray(taken));
      at += taken;
    }
    this.consumed += target.length;
    this.requestMove();
  }

  /** Ends the stream after all that is written. */
  finish(): void {
    this.ending ??= "fin";
    this.requestMove();
  }

  /** Ends the stream now: what has not arrived is lost. */
  reset(): void {
    this.ending = "reset";
    this.written = this.arrived;
    this.requestMove();
  }

  /** Nothing arrives until the returned function is called. */
  stall(): () => void {
    this.stalls++;
    return () => {
      this.stalls--;
      this.requestMove();
    };
  }

  /** Calls back when exactly so many more bytes have arrived. */
  afterBytes(count: number, spring: () => void): void {
    this.trap = { position: this.arrived + count, spring };
  }

  disarm(): void {
    this.trap = undefined;
  }

  private split(length: number): number {
    const { random, shape } = this;
    if (length < 2 || !random.chance(shape.splitChance)) return length;
    return random.chance(0.5) ? random.magnitude(length) : random.between(1, length);
  }

  private requestMove(): void {
    if (this.moveDue || this.stalls > 0) return;
    const { shape, trap } = this;
    const inFlight = this.written - this.arrived;
    // A segment takes at most a few milliseconds, so that a slow link trickles.
    const most = Math.min(inFlight, shape.bufferBytes - this.unread, shape.bytesPerMs * 4);
    if (inFlight > 0 ? most === 0 : this.end === this.ending) return;
    const length = Math.min(
      this.split(Math.ceil(most)),
      (trap?.position ?? Infinity) - this.arrived,
    );
    const delay = shape.latencyMs * (0.5 + this.random.fraction()) + length / shape.bytesPerMs;
    this.moveDue = true;
    this.clock.after(delay, () => this.move(length));
  }

  private move(length: number): void {
    const { trap } = this;
    this.moveDue = false;
    if (this.stalls > 0) return;
    this.arrived = Math.min(this.arrived + length, this.written, trap?.position ?? Infinity);
    if (this.arrived === this.written) this.end = this.ending;
    if (this.arrived === trap?.position) {
      this.trap = undefined;
      trap.spring();
    }
    this.ends.onArrival();
    this.ends.onRoom();
    this.requestMove();
  }
}
