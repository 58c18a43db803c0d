import type { UcxError } from "../base/errors.js";
import type { Steps } from "../base/ready-queue.js";
import type { Credit } from "../protocols/flow/credit.js";
import { Flow } from "../protocols/flow/flows.js";
import type { Window } from "../protocols/flow/window.js";
import type { PeerTable, PerPeer } from "../protocols/peer/peer-table.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { Protocol } from "../protocols/peer/protocol.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { CallKind, FrameId } from "../protocols/wire/frame-ids.js";
import { Callee } from "./callee.js";
import { Caller } from "./caller.js";
import { CallReader, type FindRecipient } from "./framing.js";

/** The calls between this worker and one peer, in both directions. */
export class Session {
  readonly caller: Caller;
  readonly callee: Callee;
  readonly reader: CallReader;

  constructor(peer: Peer) {
    this.caller = new Caller(peer);
    this.callee = new Callee(peer);
    this.reader = new CallReader(peer, this.findRecipient);
  }

  creditOf(flow: Flow, id: number): Credit | undefined {
    if (flow === Flow.Requests) return this.caller.credit;
    return (flow === Flow.Items ? this.callee : this.caller).find(id)?.writer?.credit;
  }

  windowOf(flow: Flow, id: number): Window | undefined {
    if (flow === Flow.Requests) return this.callee.window;
    return (flow === Flow.Items ? this.caller : this.callee).find(id)?.reader?.window;
  }

  private readonly findRecipient: FindRecipient = (kind, id, length, timeLeftMs) => {
    const { caller, callee } = this;
    if (kind === CallKind.Request) return callee.begin(id, length, timeLeftMs);
    if (kind === CallKind.Dialled || kind === CallKind.WatchedCancel) {
      if (kind === CallKind.Dialled) callee.onDialled();
      else callee.onWatchedCancel(id);
      return undefined;
    }
    if (kind === CallKind.Argument || kind === CallKind.Item) {
      const window = this.windowOf(kind === CallKind.Item ? Flow.Items : Flow.Arguments, id);
      if (!window) return undefined;
      window.expect(length);
    }
    return kind <= CallKind.Cancel ? callee.find(id) : caller.recipientOf(kind, id);
  };
}

/** It joins a worker's protocols when the program first serves or calls, and not before. */
export class CallProtocol implements Protocol {
  private static readonly byWorker = new WeakMap<PeerTable, CallProtocol>();
  readonly sessions: PerPeer<Session>;
  /** A server of the whole worker, which is told of each peer that is wired. */
  readonly watchers = new Set<(peer: Peer) => void>();

  static of(peers: PeerTable): CallProtocol {
    return CallProtocol.byWorker.get(peers) ?? new CallProtocol(peers);
  }

  private constructor(peers: PeerTable) {
    this.sessions = peers.perPeer((peer) => new Session(peer));
    CallProtocol.byWorker.set(peers, this);
    peers.addProtocol(this);
  }

  readonly frames: Protocol["frames"] = {
    [FrameId.Serving]: (source, frame) => {
      this.sessions.of(source).caller.onServing(frame.u8(), frame.size(), frame.u8() !== 0);
    },
    [FrameId.Call]: (source, frame, lane) => {
      source.receipts.waive(lane);
      this.sessions.of(source).reader.onWhole(frame);
    },
    [FrameId.CallBuffers]: (source, _frame, lane) =>
      this.sessions.of(source).reader.onBuffers(lane),
    [FrameId.CallLong]: (source, frame) => this.sessions.of(source).reader.onLong(frame),
    [FrameId.CallPiece]: (source, frame, lane) =>
      this.sessions.of(source).reader.onPiece(frame, lane),
  };

  creditOf(peer: Peer, flow: Flow, id: number): Credit | undefined {
    return this.sessions.of(peer).creditOf(flow, id);
  }

  windowOf(peer: Peer, flow: Flow, id: number): Window | undefined {
    return this.sessions.of(peer).windowOf(flow, id);
  }

  onWired(peer: Peer): void {
    const { caller, callee } = this.sessions.of(peer);
    callee.announce();
    caller.notify();
    for (const watcher of this.watchers) watcher(peer);
  }

  *onEnd(peer: Peer, reason: UcxError): Steps {
    const { caller, callee, reader } = this.sessions.of(peer);
    reader.forget();
    yield* caller.onEnd(reason);
    yield* callee.onEnd(reason);
  }

  isStarting(peer: Peer): boolean {
    return this.sessions.of(peer).callee.isStarting;
  }

  pending(peer: Peer): Iterable<PendingOperation> {
    return this.sessions.of(peer).caller.describe();
  }

  serving(peer: Peer): Iterable<PendingOperation> {
    return this.sessions.of(peer).callee.describe();
  }

  whenSent(peer: Peer): Promise<unknown> | undefined {
    return this.sessions.of(peer).caller.whenSent();
  }
}
