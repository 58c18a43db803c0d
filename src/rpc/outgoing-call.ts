import { malformed, UcxError } from "../base/errors.js";
import type { Linked } from "../base/list.js";
import type { Cancel } from "../base/scheduler.js";
import { unwatchSignal, watchSignal, type Abortable } from "../base/signals.js";
import { Flow } from "../protocols/flow/flows.js";
import { Window } from "../protocols/flow/window.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { CallKind } from "../protocols/wire/frame-ids.js";
import type { Balancer } from "./balancer.js";
import type { CallQueue } from "./call-queue.js";
import type { Caller } from "./caller.js";
import {
  asRemoteError,
  inCall,
  isEchoOf,
  isHandlersOwn,
  nameOfCall,
  notServing,
} from "./failures.js";
import { sendMessage, sendNotice, type CallRecipient, type CallSend } from "./framing.js";
import { ItemWriter, type ItemReader } from "./items.js";
import type { Outbound } from "./outbound.js";
import { namingPeer, NOTHING, packFor, unpack } from "./parcels.js";
import type { Route } from "./route.js";
import { Source } from "./source.js";

/** What a time-out counts as in the thread's time, in items: it makes an error. */
const TIME_OUT_ITEMS = 8;

/** What has happened to a call at the servers that it has been to. */
interface History {
  /** When a connection was first lost in the middle of its request, and how the last one was. */
  cut: { readonly since: number; readonly reason: UcxError } | undefined;
  /** Those that were beyond their `maxWaitingCalls`. */
  readonly busy: Route[];
}

/** A call waits in a queue, for a server or for its credit; then it is in flight; then it is settled. */
export class OutgoingCall implements Abortable, CallRecipient, Linked<OutgoingCall> {
  readonly previous: OutgoingCall | undefined = undefined;
  readonly next: OutgoingCall | undefined = undefined;
  readonly outcome: Promise<unknown>;
  private resolve!: (value: unknown) => void;
  private reject!: (reason: unknown) => void;
  private queue: CallQueue | undefined = undefined;
  private form: Outbound;
  private since = 0;
  private past: History | undefined = undefined;
  /** The server that it counts against, and the peer there that it waits for or is in flight to. */
  private route: Route | undefined = undefined;
  private caller: Caller | undefined = undefined;
  /** 0 unless it is in flight. */
  private wireId = 0;
  private sending: CallSend | undefined = undefined;
  private itemWriter: ItemWriter | undefined = undefined;
  private signal: AbortSignal | undefined = undefined;
  private deadline: { readonly at: number; readonly cancel: Cancel } | undefined = undefined;
  private readonly upload: Source | undefined;
  private failure: unknown = undefined;
  private hasRun = false;
  private uploading = false;
  private settled = false;

  constructor(
    readonly owner: Balancer,
    /** Counts the calls of its owner. */
    readonly serial: number,
    readonly method: string,
    readonly value: Outbound,
    source: AsyncIterable<unknown> | undefined,
    readonly reader: ItemReader | undefined,
  ) {
    this.form = value;
    this.upload = source && this.sourceOf(source);
    this.outcome = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }

  /** Its `value`, in the form for the peer that it has joined. */
  get request(): Outbound {
    return this.form;
  }

  /** When it joined its queue. */
  get waitingSince(): number {
    return this.since;
  }

  get history(): Readonly<History> | undefined {
    return this.past;
  }

  get id(): number {
    return this.wireId;
  }

  get connection(): Caller | undefined {
    return this.wireId === 0 ? undefined : this.caller;
  }

  get writer(): ItemWriter | undefined {
    return this.itemWriter;
  }

  describe(waitingFor: string): PendingOperation {
    return { operation: this.reader ? "stream" : "call", method: this.method, waitingFor };
  }

  watch(signal: AbortSignal): void {
    watchSignal((this.signal = signal), this, this.owner.scheduler);
  }

  setTimeout(timeoutMs: number): void {
    const { scheduler } = this.owner;
    const expire = (): void => {
      const { stage, cause } = this.explain();
      this.timeOut(`timed out after ${timeoutMs} ms (timeoutMs) ${stage}`, cause);
    };
    const cancel = scheduler.after(timeoutMs, () => scheduler.ready.soon(expire, TIME_OUT_ITEMS));
    this.deadline = { at: scheduler.now() + timeoutMs, cancel };
  }

  /** With no `previous`, it comes first. */
  waitIn(queue: CallQueue, previous: OutgoingCall | undefined, now = 0): void {
    this.since = now;
    (this.queue = queue).insertAfter(previous, this);
  }

  isIn(queue: CallQueue): boolean {
    return this.queue === queue;
  }

  join(route: Route, caller: Caller, request: Outbound): void {
    this.form = request;
    this.leaveQueue();
    (this.route = route).countCalls(1);
    this.caller = caller;
  }

  /** Gives the send, if the request is not written at once. */
  depart(caller: Caller, id: number): CallSend | undefined {
    const { peer } = caller;
    this.leaveQueue();
    this.wireId = id;
    this.reader?.attach(peer, new Window(peer, Flow.Items, id, caller.items));
    if (this.upload !== undefined) this.prepareUpload(caller, id);
    const sending = sendMessage(peer, CallKind.Request, id, this.request, this.deadline?.at);
    if (sending !== undefined) this.watchSending(peer, sending);
    return sending;
  }

  /** Ends it with a reason of the program's, which it rejects with. */
  abort(reason: unknown): void {
    if (this.settled) return;
    this.cancel();
    this.reader?.cut(true, reason);
    this.fail(reason);
  }

  /** Ends it with a reason of ours, which gets the method's name. */
  giveUp(reason: unknown): void {
    if (!this.settled) this.abort(inCall(this.method, reason));
  }

  timeOut(message: string, cause: unknown): void {
    if (this.settled) return;
    const options = cause === undefined ? undefined : { cause };
    this.abort(new UcxError("UCS_ERR_TIMED_OUT", `${nameOfCall(this.method)} ${message}`, options));
  }

  /** The program has left the stream of results. */
  abandon(): void {
    this.cancel();
    this.reader?.cut(false);
    this.succeed(undefined);
    const unheard = this.reader?.takeUnheard();
    if (isHandlersOwn(unheard)) this.owner.report(unheard);
  }

  /** It is known not to have run, and so may go to another peer. */
  turnAway(reason: UcxError): void {
    this.leave();
    this.owner.onTurnedAway(this, reason);
  }

  onLost(reason: UcxError): void {
    const { sending } = this;
    if (this.hasRun || !sending?.withdraw()) {
      this.fail(inCall(this.method, reason));
      return;
    }
    if (sending.hasBegun) {
      const past = (this.past ??= { cut: undefined, busy: [] });
      past.cut = { since: past.cut?.since ?? this.owner.scheduler.now(), reason };
    }
    this.turnAway(reason);
  }

  onMessage(kind: CallKind, parcel: Parcel, peer: Peer): void {
    if (peer !== this.caller?.peer) return;
    if (kind === CallKind.Result || kind === CallKind.Thrown) this.onAnswer(kind, parcel, peer);
    else if (kind === CallKind.Item) {
      this.hasRun = true;
      this.reader?.add(parcel);
    } else if (this.hasRun) throw malformed("a call is refused after it has begun");
    else if (kind === CallKind.Busy) this.onBusy(peer);
    else this.turnAway(notServing(peer));
  }

  private onAnswer(kind: CallKind, parcel: Parcel, peer: Peer): void {
    try {
      const { value } = namingPeer(unpack, peer, parcel);
      if (kind === CallKind.Result) this.succeed(value);
      else this.fail(asRemoteError(value, this.method, peer));
    } catch (error) {
      this.fail(inCall(this.method, error));
    }
  }

  private onBusy({ name }: Peer): void {
    const route = this.route as Route;
    (this.past ??= { cut: undefined, busy: [] }).busy.push(route);
    route.noteBusy();
    this.leave();
    if (this.owner.dispatch(this, true)) return;
    const message = `${nameOfCall(this.method)}: ${name}: its server has maxWaitingCalls waiting, and the call did not run`;
    this.abort(new UcxError("UCS_ERR_BUSY", message));
  }

  private explain(): { stage: string; cause?: unknown } {
    const { caller, sending } = this;
    if (!caller) {
      const { why, cause } = this.owner.explain();
      return { stage: `waiting for a server, and did not run; ${why}`, cause };
    }
    const { name } = caller.peer;
    if (this.wireId === 0)
      return { stage: `waiting for ${name} to start earlier calls, and did not run` };
    if (sending && !sending.isWhole) return { stage: `on its way to ${name}, and did not run` };
    return { stage: `waiting for the answer of ${name}, and may have run` };
  }

  private watchSending(peer: Peer, sending: CallSend): void {
    this.sending = sending;
    sending.sent.catch((reason: unknown) => {
      if (this.sending !== sending) return;
      if (peer.lifecycle.refusal) this.onLost(peer.lifecycle.refusal);
      else this.giveUp(reason);
    });
  }

  private sourceOf(items: AsyncIterable<unknown>): Source {
    return new Source(
      items,
      this.owner.captureContext,
      (error) => this.onSourceError(error),
      this.owner,
    );
  }

  private prepareUpload({ peer, unsent }: Caller, id: number): void {
    const pack = (value: unknown): Outbound => packFor(peer, value, true);
    const onGrant = (): void => this.startUpload(peer, id);
    this.itemWriter = new ItemWriter({ peer, id, unsent, pack }, Flow.Arguments, onGrant);
  }

  /** The source is opened only when the handler reads it, so a call that is turned away still has it whole. */
  private startUpload(peer: Peer, id: number): void {
    const { upload, writer } = this;
    if (this.uploading || !upload || !writer) return;
    this.uploading = this.hasRun = true;
    upload.inContext(() => {
      writer.write(upload).then(
        (whole) => whole && sendMessage(peer, CallKind.ArgumentsEnd, id, NOTHING),
        (error: unknown) => this.onSourceError(error),
      );
    });
  }

  private onSourceError(error: unknown): void {
    if (!this.settled) this.abort(error);
    else if (!isEchoOf(this.failure, error)) this.owner.report(error);
  }

  private cancel(): void {
    const { route, caller, id } = this;
    if (!route || !caller || id === 0 || this.sending?.withdraw()) return;
    const { countsCalls } = this.owner;
    sendNotice(caller.peer, countsCalls ? CallKind.WatchedCancel : CallKind.Cancel, id);
    if (countsCalls) route.countUntilEnded(caller, id);
  }

  private succeed(value: unknown): void {
    if (!this.settle()) return;
    this.reader?.end(false);
    this.resolve(value);
  }

  private fail(reason: unknown): void {
    if (!this.settle()) return;
    this.reader?.end(true, reason);
    this.failure = reason;
    this.reject(reason);
  }

  private settle(): boolean {
    if (this.settled) return false;
    this.settled = true;
    this.leave();
    this.value.release();
    this.itemWriter?.stop();
    void this.upload?.release();
    this.deadline?.cancel();
    if (this.signal !== undefined) unwatchSignal(this.signal, this);
    this.owner.onSettled(this);
    return true;
  }

  private leave(): void {
    const { route, caller, id, sending } = this;
    this.leaveQueue();
    this.route = this.caller = this.sending = undefined;
    this.wireId = 0;
    sending?.withdraw();
    route?.countCalls(-1);
    caller?.forget(id);
  }

  private leaveQueue(): void {
    this.queue?.remove(this);
    this.queue = undefined;
  }
}
