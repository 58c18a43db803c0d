import type { UcxError } from "../base/errors.js";

/** The ways in which two workers can be joined. */
export type TransportName = "self" | "shm" | "ipc" | "tcp" | "ws";

/** The names that every runtime takes, whichever of them it has. */
export const TRANSPORT_NAMES: readonly TransportName[] = ["self", "shm", "ipc", "tcp", "ws"];

/** What a pipe reports. It never calls these from inside one of its own methods. */
export interface PipeReceiver {
  /** The bytes are on loan for the length of the call. */
  onData(bytes: Uint8Array, view: DataView, start: number, end: number): void;
  /** The final place of the next bytes, if it is known. A pipe may read straight into it. */
  destination(): Uint8Array | undefined;
  /** So many bytes were read into `destination()`. */
  onFilled(length: number): void;
  /** So many bytes have arrived that the pipe may not be able to hand over yet. */
  onTrickle?(length: number): void;
  /** There may be room again after a short write. */
  onWritable(): void;
  /** Everything that arrived has been delivered, and nothing more will come. */
  onEnd(error: UcxError | undefined): void;
}

/** Carries objects, and so references to shared memory, within the process. */
export interface Notes {
  post(note: object): void;
  /** Every listener gets every note. Those that came before the first wait for `drain`. */
  listen(onNote: (note: unknown) => void): void;
  /** Delivers, now, every note that has been posted. */
  drain(): void;
}

/** A note to a group is written once, and reaches all who are in it at that moment. */
export interface Group extends Notes {
  close(): void;
}

/** The notes between the two ends of a pipe. */
export interface SideChannel extends Notes {
  /** Gives these views to the other thread. `transferable` are those of their buffers that may be detached. */
  give(views: readonly Uint8Array[], transferable: readonly ArrayBuffer[]): void;
  /** What the other thread has given next, if it has. */
  take(): readonly Uint8Array[] | undefined;
  /** The group outlasts this channel. */
  join(name: string): Group;
  /** Resolves once `isDone`, or the peer has let go of the pipe. Call it before the pipe is closed. */
  awaitPeer(isDone: () => boolean): Promise<void>;
}

/** The sizes at which a transport works best. */
export interface PipeTuning {
  /** Small frames are gathered up to this before a write. */
  readonly batchBytes: number;
  /** A payload of this size is written from the caller's buffer, not copied into the batch. */
  readonly inPlaceBytes: number;
}

/** A pipe while its thread exits, when there is no event loop. Nothing here waits, or raises an event. */
export interface SyncIo {
  /** Where written bytes get to. With "none", only an event loop could write or read. */
  readonly reach: "peer" | "kernel" | "none";
  /** Whether input is under a WebSocket's masks. */
  readonly masked: boolean;
  /** Bytes that the pipe has taken, and that are still in this thread. */
  readonly unwritten: number;
  /** Takes the last bytes, all of them. Call it once, before `write`. */
  add(bytes: Uint8Array): void;
  /** Writes what there is room for. */
  write(): void;
  /** What has arrived, on loan and with the transport's own framing. Undefined at the end. */
  read(): Uint8Array | undefined;
  release?(): void;
}

/**
 * A reliable, ordered byte stream: all that a transport has to provide. A pipe never keeps a buffer
 * that it is given, which is why an operation can let go of its caller's memory at any moment.
 */
export interface Pipe {
  readonly transport: TransportName;
  readonly device: string;
  readonly tuning: PipeTuning;
  /** How much of a long body to write before other frames get a chance. */
  readonly pieceBytes: number;
  /** The transport reports a dead peer by itself, so silence means only that the peer is busy. */
  readonly detectsDeath: boolean;
  /** Whether the peer may reach mapped memory. */
  readonly grantsMemory: boolean;
  readonly sideChannel?: SideChannel;

  /** Starts the flow of events, or redirects it. */
  attach(receiver: PipeReceiver): void;
  /** Takes what fits and gives the count. After a short count, wait for `onWritable`. */
  write(bytes: Uint8Array, start: number, end: number): number;
  /** As `write`, for two buffers in a row. */
  writeBoth(head: Uint8Array, tail: Uint8Array): number;
  setPaused(paused: boolean): void;
  /** Closes both directions. No event follows. */
  close(): void;
  /** For the thread's exit. Gives undefined if the peer has gone, or goes with this thread. */
  openSyncIo?(): SyncIo | undefined;
}

/** `writeBoth` for a transport that gains nothing from seeing both at once. */
export function writeSeparately(pipe: Pipe, head: Uint8Array, tail: Uint8Array): number {
  const taken = pipe.write(head, 0, head.length);
  return taken < head.length ? taken : taken + pipe.write(tail, 0, tail.length);
}
