// The serving side of one peer: which of its calls start, and when.

import { malformed, UcxError } from "../base/errors.js";
import { IdTable } from "../base/id-table.js";
import { List } from "../base/list.js";
import { afterwards } from "../base/operation.js";
import { eachIn, type Steps } from "../base/ready-queue.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import type { Peer } from "../protocols/peer/peer.js";
import { CallKind, FrameId } from "../protocols/wire/frame-ids.js";
import type { Endpoint } from "../worker/endpoint.js";
import { sendNotice } from "./framing.js";
import { IncomingCall, type CallKeeper, type Post, type Provider } from "./incoming-call.js";
import { weightOf } from "./parcels.js";
import { OPENING_WINDOW, Tally, Window } from "./window.js";

/** The server, as the calls of one peer need it. */
export interface Service extends Provider {
  readonly maxCallBytes: number;
  /** Gives whether a handler may start at once, ahead of nobody. It then counts as running. */
  claimTurn(): boolean;
  /** Calls `takeTurn` when it is this peer's turn, and there is room for another handler. */
  requestTurn(callee: Callee): void;
  onLost(callee: Callee): void;
}

/** The calls from one peer. They start in order, as far as the memory that they take allows. */
export class Callee implements CallKeeper {
  /** Requests and streamed arguments that the program has not been given. */
  readonly waiting: Tally;
  /** What handlers work on, and answers that are not yet written. */
  readonly working: Tally;
  private readonly window: Window;
  private readonly queued = new List<IncomingCall>();
  /** Those that are owed an answer. */
  private readonly calls = new IdTable<IncomingCall>();
  private post: Post<Service> | undefined = undefined;
  private serving = false;
  /** Whether it has asked its server for a turn, and not had it yet. */
  private inLine = false;
  private onAnswered: (() => void) | undefined = undefined;
  private callerAborted: UcxError | undefined = undefined;

  constructor(readonly peer: Peer) {
    this.waiting = new Tally(peer.host.memory);
    this.working = new Tally(peer.host.memory);
    this.window = new Window(peer, this.waiting, CallKind.Request, 0, OPENING_WINDOW);
  }

  get isServed(): boolean {
    return this.post !== undefined;
  }

  /** Each window lets one message of any length wait. This is where many of those stop. */
  get isFlooded(): boolean {
    const { memory } = this.peer.host;
    const { bytes } = this.waiting;
    return bytes > this.maxBytes || (memory.headroom < 0 && memory.isGreedy(bytes));
  }

  serve(service: Service, endpoint: Endpoint): void {
    this.post = { service, endpoint };
    this.serving = true;
    this.announce();
  }

  /** Tells the peer whether it is served, if it ever was, and once there is a lane. */
  announce(): void {
    const lane = this.post && this.peer.isUcxjs ? this.peer.answerLane() : undefined;
    lane?.begin(FrameId.Serving, 1).u8(Number(this.serving));
    lane?.commitAnswer();
  }

  /** Refuses new calls, and resolves once the others are answered. */
  drain(): Promise<void> {
    this.serving = false;
    this.announce();
    return new Promise((resolve) => {
      if (this.calls.size === 0) resolve();
      else this.onAnswered = resolve;
    });
  }

  /** The latest first, so that none starts in the room that an earlier one leaves. */
  cutShort(reason: UcxError): Steps {
    return eachIn([...this.calls.values()].reverse(), (call) => {
      if (this.calls.get(call.id)) call.cutShort(reason);
    });
  }

  /** Another server may take over. */
  release(): void {
    this.post = undefined;
    this.inLine = false;
  }

  onMessage(kind: CallKind, id: number, parcel: Parcel): void {
    if (kind === CallKind.Request) this.onRequest(id, parcel);
    else if (kind === CallKind.Argument) this.calls.get(id)?.onArgument(parcel);
    else if (kind === CallKind.ArgumentsEnd) this.calls.get(id)?.onArgumentsEnd();
    else {
      const message = `${this.peer.name}: the caller aborted the call`;
      this.calls
        .get(id)
        ?.cancel((this.callerAborted ??= new UcxError("UCS_ERR_CANCELED", message)));
    }
  }

  /** A request that does not run gives its credit back. */
  skipRequest(length: number): void {
    this.window.arrive(weightOf(length));
    this.window.consume(weightOf(length));
    this.review();
  }

  onItemCredit(id: number, weight: number): void {
    this.calls.get(id)?.onItemCredit(weight);
  }

  /** Gives whether it has a call for this server, which then follows with `startNext`. */
  takeTurn(service: Service): boolean {
    if (service !== this.post?.service) return false;
    this.inLine = false;
    if (this.queued.first !== undefined && !this.isSaturated) return true;
    this.review();
    return false;
  }

  startNext(): void {
    const call = this.queued.first as IncomingCall;
    this.dequeue(call);
    call.start();
    this.review();
  }

  forget(call: IncomingCall): void {
    if (this.calls.get(call.id) !== call) return;
    this.calls.delete(call.id);
    this.peer.refs.release();
    if (this.calls.size === 0) this.onAnswered?.();
    if (!this.queued.has(call)) return;
    this.dequeue(call);
    afterwards(this.review);
  }

  /** Goes on as far as there is room now. */
  readonly review = (): void => {
    const { peer, post } = this;
    if (this.isSaturated) {
      const { memory } = peer.host;
      if (memory.crowded && !peer.ended) memory.whenRelieved(this.review);
      return;
    }
    this.window.refill();
    if (!post || this.inLine || this.queued.first === undefined) return;
    this.inLine = true;
    post.service.requestTurn(this);
  };

  *onEnd(reason: UcxError): Steps {
    this.peer.host.memory.stopWaiting(this.review);
    this.window.close();
    yield* eachIn(this.calls.values(), (call) => call.cancel(reason));
    this.post?.service.onLost(this);
  }

  private get maxBytes(): number {
    return this.post?.service.maxCallBytes ?? Infinity;
  }

  private get isSaturated(): boolean {
    const { bytes } = this.working;
    return this.peer.ended || bytes >= this.maxBytes || this.peer.host.memory.isGreedy(bytes);
  }

  private onRequest(id: number, request: Parcel): void {
    const { peer, post, calls } = this;
    if (!Number.isSafeInteger(id)) throw malformed("the id of a call is too large");
    if (calls.get(id)) throw malformed("two calls have one id");
    if (!post || !this.serving || peer.lifecycle.refusal) {
      sendNotice(peer, CallKind.Refused, id);
      this.skipRequest(request.length);
      return;
    }
    const call = new IncomingCall(this, post, id, request);
    this.window.arrive(call.weight);
    calls.add(id, call);
    peer.refs.hold();
    if (this.queued.first === undefined && !this.isSaturated && post.service.claimTurn()) {
      this.window.consume(call.weight);
      call.start();
    } else this.queued.push(call);
    this.review();
  }

  private dequeue(call: IncomingCall): void {
    this.queued.remove(call);
    this.window.consume(call.weight);
  }
}
