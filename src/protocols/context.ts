import type { UcxError } from "../base/errors.js";
import { DONE } from "../base/operation.js";
import { randomId, type Cancel, type RandomSource, type Scheduler } from "../base/scheduler.js";
import type { U64 } from "../base/u64.js";
import { AmHandlers } from "./am/handlers.js";
import { KeepaliveTimer } from "./peer/liveness.js";
import type { Peer } from "./peer/peer.js";
import { Requests } from "./peer/requests.js";
import { RegionTable } from "./rma/regions.js";
import type { ProtocolSettings } from "./settings.js";
import { TagMatcher } from "./tag/matcher.js";
import type { Tracer, Traffic } from "./trace.js";
import { Fragments } from "./transfer/fragments.js";
import { PutTargets } from "./transfer/put-targets.js";

/** How protocols reach the program around them. */
export interface Surroundings {
  readonly scheduler: Scheduler;
  readonly random: RandomSource;
  readonly tracer: Tracer;
  /** Takes what a user's handler threw. */
  readonly onHandlerError: (error: unknown) => void;
  /** Takes trouble that fails no call. */
  readonly onWarning: (warning: UcxError) => void;
}

/** What all the peers of one worker share. */
export class Context {
  readonly scheduler: Scheduler;
  readonly tracer: Tracer;
  readonly peers = new Map<U64, Peer>();
  readonly requests = new Requests();
  readonly fragments = new Fragments();
  readonly putTargets = new PutTargets();
  readonly tags = new TagMatcher();
  readonly amHandlers = new AmHandlers();
  readonly keepaliveTimer: KeepaliveTimer = new KeepaliveTimer(this);
  readonly regions: RegionTable;
  /** The totals of the lanes that have closed. */
  readonly pastTraffic: Traffic = {
    framesSent: 0,
    framesReceived: 0,
    bytesSent: 0,
    bytesReceived: 0,
  };
  /** Each closes a lane that has outlived its peer for a moment. */
  readonly lingering = new Set<Cancel>();
  /** What departed peers have left unread. */
  departedBytes = 0;
  /** The bytes that wait for the user on each channel, from peers present and departed. */
  readonly backlogBytes: [number, number, number] = [0, 0, 0];
  private lastEndpointId = 1;
  private lastMessageId: number;

  constructor(
    readonly settings: ProtocolSettings,
    readonly surroundings: Surroundings,
  ) {
    this.scheduler = surroundings.scheduler;
    this.tracer = surroundings.tracer;
    this.regions = new RegionTable(surroundings.random);
    // Native reassembles by this id alone, across all of its peers.
    this.lastMessageId = randomId(surroundings.random);
  }

  /** Odd, like the ids that native checks before use, and never reused. */
  nextEndpointId(): number {
    return (this.lastEndpointId += 2);
  }

  nextMessageId(): number {
    return ++this.lastMessageId;
  }

  /** Runs a user's handler, and gives what it returned. Nothing that it throws gets past. */
  call<T>(handler: (argument: T) => unknown, argument: T): Promise<unknown> | undefined {
    const { onHandlerError } = this.surroundings;
    try {
      const result = handler(argument);
      if (result !== undefined && result !== DONE && isThenable(result))
        return Promise.resolve(result).catch(onHandlerError);
    } catch (error) {
      onHandlerError(error);
    }
    return undefined;
  }
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | null)?.then === "function";
}
