import { workerClosed, type UcxError } from "../../base/errors.js";
import { afterwards } from "../../base/operation.js";
import { eachIn, eachOf, runSteps, type Steps } from "../../base/ready-queue.js";
import { FLUSH_STEP_WEIGHT, Need } from "./ledger.js";
import type { End, LifecycleHost } from "./lifecycle.js";
import type { Peer } from "./peer.js";
import type { Pending, PendingOperation } from "./pending.js";
import type { Protocol } from "./protocol.js";

/** What a peer does at each step of its life cycle towards the end, and how the program hears of a loss. */
export class Closing implements LifecycleHost {
  /** The close that tells the program of a loss, once there is one. A worker's waits less for matches. */
  private closer: "endpoint" | "worker" | undefined = undefined;

  constructor(private readonly peer: Peer) {}

  /** Rejects if something that was sent may not have arrived, unless an earlier close has said so. */
  async close(): Promise<void> {
    const { lifecycle, loss, ended } = this.peer;
    const repeated = ended && this.closer !== undefined;
    this.closer = "endpoint";
    await lifecycle.close();
    loss.noteReported();
    if (loss.error && !repeated) throw loss.error;
  }

  /** Gives whether the worker's close answers for a loss: not if another close does, or the peer has left. */
  closeWithWorker(refusal: UcxError): boolean {
    const { lifecycle } = this.peer;
    if (lifecycle.refusal) return false;
    this.closer = "worker";
    void lifecycle.close(refusal);
    return true;
  }

  /** A flush that comes after the end. */
  async flush(): Promise<void> {
    const { lifecycle, ledger, loss } = this.peer;
    await lifecycle.closed;
    const failure =
      lifecycle.error ?? loss.error ?? (ledger.isConfirmed ? undefined : lifecycle.refusal);
    loss.noteReported();
    if (failure) throw failure;
  }

  /** Fails an operation because the peer closes. The end can still be clean. */
  drop(operation: Pending, reason: UcxError): void {
    if (operation.unsent) this.peer.loss.noteDrop(operation.describe(), operation.heard === true);
    operation.fail(reason);
  }

  /** While the peer drains, is called after each change of its outbox or its ledger. */
  advance(): void {
    const { lane, outbox, ledger, lifecycle } = this.peer;
    if (lane && outbox.isEmpty) ledger.probeMessages(lane);
    // The change that has led here may be half done, and the end must not cut into it.
    if (this.isDrained())
      afterwards(() => {
        if (this.isDrained()) lifecycle.raise("drained");
      });
  }

  // The life cycle's questions

  name(): string {
    return this.peer.name;
  }

  progress(): number {
    return this.peer.ledger.progress;
  }

  activity(): number {
    return this.peer.activity;
  }

  firstPending(): PendingOperation | undefined {
    const [first] = this.peer.describePending();
    return first;
  }

  isConfirmed(): boolean {
    return this.peer.ledger.isConfirmed;
  }

  isDrained(): boolean {
    return this.peer.outbox.isEmpty && this.peer.ledger.isSettled;
  }

  /** A ucxjs peer takes no new send after our goodbye, so its input has an end. A native one may go on. */
  awaitsBehindInput(): boolean {
    const { lifecycle, ledger, isUcxjs } = this.peer;
    return lifecycle.draining ? !ledger.isConfirmed : isUcxjs;
  }

  // The life cycle's actions

  announce(): void {
    this.peer.announce();
  }

  drain(): void {
    const { peer } = this;
    peer.updateKeepalive();
    peer.ledger.pushUpTo(Infinity);
    this.inSteps(eachIn(peer.ledger.operations(), (operation) => operation.onClosing?.()));
    peer.advance();
  }

  takeLeave(): void {
    const { lane, link } = this.peer;
    if (lane) link.takeLeave(lane);
  }

  stopSending(): void {
    this.peer.unwire();
    this.peer.inflow.readToTheEnd();
  }

  dropUnmatched(): void {
    const { ledger } = this.peer;
    this.inSteps(
      eachIn(ledger.operations([Need.Handler, Need.Nothing]), (operation) => operation.refuse?.()),
    );
    if (this.closer !== "worker") return;
    const giveUp = (send: Pending): void => {
      if (!send.unsent) send.fail(workerClosed());
    };
    this.inSteps(eachIn(ledger.operations([Need.Match]), giveUp));
  }

  dropStarved(reason: UcxError): void {
    const { peer } = this;
    for (const channel of peer.outbox.starvedChannels()) {
      const next = (): Pending | undefined => {
        const send = peer.ended ? undefined : peer.outbox.firstOn(channel);
        if (!send) peer.advance();
        return send;
      };
      this.inSteps(eachOf(next, (send) => this.drop(send, reason)));
    }
  }

  /** Nothing more is sent or read from now on. The operations are settled in steps. */
  tearDown(end: End, done: () => void): void {
    const { peer } = this;
    const { ledger, loss } = peer;
    const { error, unfinished } = end;
    if (error && (unfinished || ledger.hasUnconfirmedSends)) loss.noteFailure(error);
    // Whatever waits for the peer is about to hear of the error.
    if (error && (ledger.hasFlushes || this.hasWaitingCalls)) loss.noteReported();
    peer.unwire();
    peer.link.release(error);
    peer.inflow.end();
    for (const lane of peer.lanes) lane.ignoreInput();
    // The end aborts the peer's calls. Which of them have begun by then must not depend on our speed.
    const isStarting = (protocol: Protocol): boolean | undefined =>
      !peer.lifecycle.isHurried && protocol.isStarting?.(peer);
    this.whenNone(isStarting, () => this.inSteps(this.settleAll(end, done)));
  }

  private get hasWaitingCalls(): boolean {
    const { peer } = this;
    return !!peer.askProtocols((protocol) => {
      const [first] = protocol.pending?.(peer) ?? [];
      return first;
    });
  }

  private *settleAll({ reason, error, abandoned }: End, done: () => void): Steps {
    const { peer } = this;
    const { outbox, ledger, host } = peer;
    const settle = (operation: Pending): void =>
      abandoned ? operation.fail(reason) : this.drop(operation, reason);
    while (ledger.advanceFlushes(undefined, outbox.oldestSequence)) yield FLUSH_STEP_WEIGHT;
    yield* ledger.failFlushes(reason);
    yield* eachOf(() => outbox.first(), settle);
    yield* eachIn(ledger.operations(), settle);
    for (const protocol of host.protocols) yield* protocol.onEnd?.(peer, reason) ?? [];
    for (const lane of peer.lanes) {
      lane.close();
      peer.disownLane(lane);
    }
    const unheard = peer.loss.conclude(peer.name, error);
    if (unheard && !this.closer) peer.warn(unheard);
    host.forget(peer);
    host.reporter.traceEndpoint({ type: "closed", peer: peer.name, error });
    // A program that sees the end has seen the messages before it.
    this.whenNone((protocol) => protocol.isDelivering?.(peer), done);
  }

  private inSteps(steps: Steps): void {
    const { peer } = this;
    runSteps(peer.host.scheduler.ready, steps).catch((error: unknown) => peer.fail(error));
  }

  /** Calls back once no protocol has work of this kind, which lacks only the thread's time. */
  private whenNone(hasWork: (protocol: Protocol) => boolean | undefined, done: () => void): void {
    const { protocols, scheduler } = this.peer.host;
    if (!protocols.some(hasWork)) done();
    else scheduler.ready.add(() => this.whenNone(hasWork, done));
  }
}
