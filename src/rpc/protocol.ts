import type { UcxError } from "../base/errors.js";
import type { Steps } from "../base/ready-queue.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import type { PeerTable, PerPeer } from "../protocols/peer/peer-table.js";
import type { Peer, Protocol } from "../protocols/peer/peer.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { CallKind, FrameId } from "../protocols/wire/frame-ids.js";
import { Callee } from "./callee.js";
import { Caller } from "./caller.js";
import { readKind, Unloader, type Recipient } from "./framing.js";

/** The calls between this worker and one peer, in both directions. */
export class Session implements Recipient {
  readonly caller: Caller;
  readonly callee: Callee;
  readonly unloader: Unloader;

  constructor(peer: Peer) {
    this.caller = new Caller(peer);
    this.callee = new Callee(peer);
    this.unloader = new Unloader(peer, this);
  }

  onMessage(kind: CallKind, id: number, parcel: Parcel): void {
    if (kind <= CallKind.Cancel) this.callee.onMessage(kind, id, parcel);
    else this.caller.onMessage(kind, id, parcel);
  }

  /** Any other message is withdrawn only as its call ends. */
  onWithdrawn(kind: CallKind, length: number): void {
    if (kind === CallKind.Request) this.callee.skipRequest(length);
  }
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
      source.learn({ serves: frame.u8() !== 0 });
      this.sessions.of(source).caller.notify();
    },

    [FrameId.Call]: (source, frame) => this.sessions.of(source).unloader.onWhole(frame),
    [FrameId.CallLong]: (source, frame) => this.sessions.of(source).unloader.onLong(frame),
    [FrameId.CallPiece]: (source, frame, lane) =>
      this.sessions.of(source).unloader.onPiece(frame, lane),

    [FrameId.CallCredit]: (source, frame) => {
      const { caller, callee } = this.sessions.of(source);
      const [kind, id, weight] = [readKind(frame), frame.size(), frame.size()];
      if (kind === CallKind.Item) callee.onItemCredit(id, weight);
      else caller.onCredit(kind, id, weight);
    },
  };

  onWired(peer: Peer): void {
    const { caller, callee } = this.sessions.of(peer);
    callee.announce();
    caller.notify();
    for (const watcher of this.watchers) watcher(peer);
  }

  *onEnd(peer: Peer, reason: UcxError): Steps {
    const { caller, callee, unloader } = this.sessions.of(peer);
    unloader.forget();
    yield* caller.onEnd(reason);
    yield* callee.onEnd(reason);
  }

  pending(peer: Peer): Iterable<PendingOperation> {
    return this.sessions.of(peer).caller.describe();
  }
}
