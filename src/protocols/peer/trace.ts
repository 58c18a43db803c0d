import type { UcxError } from "../../base/errors.js";
import type { TransportName } from "../../transports/pipe.js";

/** Published on the `ucxjs:frame` channel for each frame that is sent or received. */
export interface FrameEvent {
  /** Which way it went. */
  readonly direction: "send" | "receive";
  /** The endpoint's name. */
  readonly peer: string;
  /** The lane that carried it. */
  readonly transport: TransportName;
  /** The frame's kind, by its number on the wire. */
  readonly id: number;
  /** That kind in words, such as `"EagerOnly"`. */
  readonly name: string;
  /** The length of the frame's payload. */
  readonly length: number;
  /** A copy of the payload's first bytes, which hold its fields. */
  readonly head: Uint8Array;
}

/** Published on the `ucxjs:endpoint` channel when an endpoint gets its lane, and when it ends. */
export type EndpointEvent =
  | {
      readonly type: "ready";
      readonly peer: string;
      readonly transport: TransportName;
      readonly device: string;
    }
  | { readonly type: "closed"; readonly peer: string; readonly error: UcxError | undefined };

/** The shape of a `diagnostics_channel` channel. Events are built only for subscribers. */
export interface TraceChannel<T> {
  readonly hasSubscribers: boolean;
  publish(event: T): void;
}

export interface Tracer {
  readonly frames: TraceChannel<FrameEvent>;
  readonly endpoints: TraceChannel<EndpointEvent>;
}

const silent = { hasSubscribers: false, publish: (): void => undefined };

export const silentTracer: Tracer = { frames: silent, endpoints: silent };

/** Enough for the fixed fields of any frame. */
export const TRACED_HEAD_BYTES = 48;

/** Counts of what has crossed a worker's lanes, protocol overhead included. */
export interface Traffic {
  /** Frames written. */
  framesSent: number;
  /** Frames read. */
  framesReceived: number;
  /** Bytes that transports have taken. */
  bytesSent: number;
  /** Bytes that transports have delivered. */
  bytesReceived: number;
}

export function addTraffic(total: Traffic, more: Readonly<Traffic>): void {
  total.framesSent += more.framesSent;
  total.framesReceived += more.framesReceived;
  total.bytesSent += more.bytesSent;
  total.bytesReceived += more.bytesReceived;
}

export function noTraffic(): Traffic {
  return { framesSent: 0, framesReceived: 0, bytesSent: 0, bytesReceived: 0 };
}
