import { bufferLost, EMPTY, viewOf } from "../../base/bytes.js";
import { malformed, statusOf, UcxError } from "../../base/errors.js";
import { afterwards } from "../../base/operation.js";
import type { Reader } from "../../base/reader.js";
import { finishSteps, runSteps, type Steps } from "../../base/ready-queue.js";
import { toBigInt, type U64 } from "../../base/u64.js";
import { OBJECT_WEIGHT, ROW_WEIGHT } from "../flow/flows.js";
import type { Backlog } from "../flow/backlog.js";
import { Channel } from "../peer/channels.js";
import { Need, type Entry } from "../peer/ledger.js";
import type { Peer } from "../peer/peer.js";
import type { Pending, PendingOperation } from "../peer/pending.js";
import { TCP_RKEY } from "../wire/rkey.js";
import { acknowledgeMatch, finishRendezvous, requestData } from "./answers.js";
import { Assembly } from "./assembly.js";
import { COPY_STEP_BYTES } from "./delivery.js";
import type { Fragmented } from "./fragments.js";
import type { Download } from "./pieces.js";
import type { Receive } from "./receive.js";
import type { Run } from "./rows.js";
import type { TransferTables } from "./transfer-tables.js";
import type { Waiting } from "./waiting.js";

export const STATES = [
  "announced", // Its sender waits to be asked for the data.
  "arriving", // No receive has matched it, and its data is on the way.
  "whole", // No receive has matched it, and all of it is here.
  "fetching", // The program wants it, but no receive has it: the data comes to our own memory.
  "fetched", // As when fetching, but all of the data is here.
  "receiving", // A receive has it, and waits for the rest.
  "taken", // The program has it.
  "dropped", // The program has thrown it away.
  "lost", // It can never be delivered.
] as const;
export type State = (typeof STATES)[number];

export const EVENTS = [
  "push", // The sender flushes, and has paid credit for the data.
  "fetch", // A handler or a loop wants the data.
  "receive", // A receive has matched it.
  "giveBack", // That receive is aborted.
  "complete", // The last byte is here.
  "take",
  "drop",
  "withdraw", // The sender has aborted the send.
  "refuse", // Our endpoint closes, and asks for no more data.
  "cut", // The rest of the data will not come.
] as const;
export type Event = (typeof EVENTS)[number];

const UNFINISHED = { receive: "receiving", drop: "dropped", cut: "lost" } as const;
const UNMATCHED = { fetch: "fetching", withdraw: "lost" } as const;

/** An event that a row lacks changes nothing in that state. */
export const TRANSITIONS: Readonly<Record<State, Readonly<Partial<Record<Event, State>>>>> = {
  announced: { ...UNFINISHED, ...UNMATCHED, push: "arriving", take: "taken", refuse: "lost" },
  arriving: { ...UNFINISHED, ...UNMATCHED, complete: "whole" },
  whole: {
    fetch: "fetched",
    receive: "receiving",
    take: "taken",
    drop: "dropped",
    withdraw: "lost",
  },
  fetching: { ...UNFINISHED, complete: "fetched" },
  fetched: { receive: "receiving", take: "taken", drop: "dropped" },
  receiving: { complete: "taken", giveBack: "fetching", drop: "dropped", cut: "lost" },
  taken: {},
  dropped: {},
  lost: {},
};

/** Where a message's memory counts: against its peer's backlog, as in use, or no longer at all. */
type CountedAs = "backlog" | "inUse" | "none";

const ACCOUNTS: Readonly<Record<State, CountedAs>> = {
  announced: "backlog",
  arriving: "backlog",
  whole: "backlog",
  fetching: "inUse",
  fetched: "inUse",
  receiving: "none",
  taken: "none",
  dropped: "none",
  lost: "none",
};

/** What a message's first frame says of it. */
export interface Envelope {
  readonly key: U64;
  /** An active message's user header. */
  readonly header: Uint8Array;
  readonly length: number;
  /** Its data comes only when it is asked for. */
  readonly rendezvous: boolean;
  /** Its sender waits for word that the program has it. */
  readonly synchronous: boolean;
  /** The id by which a sender that waits is answered. */
  readonly senderRequest: U64;
}

/** The envelope of an eager message. With a `senderRequest` other than 0, the sender awaits the match. */
export function eagerEnvelope(
  key: U64,
  header: Uint8Array,
  length: number,
  senderRequest: U64 = 0,
): Envelope {
  return {
    key,
    header,
    length,
    rendezvous: false,
    synchronous: senderRequest !== 0,
    senderRequest,
  };
}

/** The queue that an arrival belongs to. */
export interface ArrivalOwner {
  readonly tables: TransferTables;
  backlogOf(peer: Peer): Backlog;
  /** The arrival has become complete, and no receive has it. */
  onReady(arrival: Arrival): void;
  /** The arrival will never be complete, and no receive had it. */
  onLost(arrival: Arrival): void;
  /** The arrival's receive has settled: it has taken the message, failed, or given the message back. */
  onReleased(arrival: Arrival): void;
}

/**
 * An incoming message that cannot be kept as a row: it has fragments to come, it is only announced,
 * its sender waits for the match, or it is long.
 */
export class Arrival implements Waiting<Arrival | Run<Arrival>>, Pending, Download, Fragmented {
  readonly previous: Arrival | Run<Arrival> | undefined = undefined;
  readonly next: Arrival | Run<Arrival> | undefined = undefined;
  readonly sequence = 0;
  readonly unsent = false;
  readonly key: U64;
  readonly header: Uint8Array;
  readonly length: number;
  readonly senderRequest: U64;
  readonly assembly: Assembly;
  /** Whether the message was announced early enough for our close to wait for it. */
  readonly timely: boolean;
  private readonly backlog: Backlog;
  private state: State;
  private owesAcknowledgement: boolean;
  private failure: UcxError | undefined = undefined;
  private receiver: Receive<unknown> | undefined = undefined;
  private entry: Entry | undefined = undefined;
  /** The memory that this message has added to the backlog, and how much of that is handed out. */
  private readonly counted = { bytes: 0, messages: 0, overhead: 0, handedOut: 0 };
  /** The message has left the queue, and only a claimed probe or a deferred handler refers to it. */
  private handedOut = false;
  /** A standing handler is sure to get this message, so our own close waits for it too. */
  private expected = false;
  /** Its id in the fragment table, while fragments are due. */
  private fragmentId: number | undefined = undefined;
  /** Our unanswered request for the data, and the address to which a native sender is to put. */
  private request: { readonly id: number; readonly putAddress: bigint | undefined } | undefined =
    undefined;

  constructor(
    private readonly owner: ArrivalOwner,
    readonly peer: Peer,
    readonly order: number,
    envelope: Envelope,
  ) {
    this.backlog = owner.backlogOf(peer);
    this.key = envelope.key;
    this.header = envelope.header;
    this.length = envelope.length;
    this.senderRequest = envelope.senderRequest;
    this.timely = peer.takesAnnouncements;
    this.state = envelope.rendezvous ? "announced" : envelope.length > 0 ? "arriving" : "whole";
    this.owesAcknowledgement = envelope.synchronous;
    this.assembly = new Assembly(envelope.length, false);
  }

  /** Whether `take` has something to give, or `error` says why not. */
  get ready(): boolean {
    return this.failure !== undefined || this.assembly.complete;
  }

  /** Why it can never be delivered. */
  get error(): UcxError | undefined {
    return this.failure;
  }

  get senderWaits(): boolean {
    return (this.state === "announced" || this.owesAcknowledgement) && !this.peer.ended;
  }

  /** Whether a receive can still be given this message, or its error. */
  get isFree(): boolean {
    return ACCOUNTS[this.state] !== "none" || this.state === "lost";
  }

  /** Call once, before anything else, for a message that is new. */
  open(): void {
    const { peer, length } = this;
    const { maxMessageBytes } = peer.host.settings.limits;
    this.count(this.header.length, 1);
    if (length <= maxMessageBytes) return;
    const message = `${peer.name}: a message of ${length} bytes is over limits.maxMessageBytes (${maxMessageBytes})`;
    this.failure = new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length });
    // The message stays in the queue, counted as whole, until a receive reports the error.
    const before = this.state;
    this.state = "whole";
    this.answerSender(before, this.failure.status);
    this.assembly.discard();
  }

  /** In place of `open`, for a message that a receive awaits and is sure to keep: it takes no room in the backlog. */
  passTo(receiver: Receive<unknown>): void {
    this.backlog.pass(this.header.length, 1);
    this.giveTo(receiver);
  }

  /** In place of `open`, for a whole message that is in the backlog already. */
  adopt(data: Uint8Array): void {
    this.state = "whole";
    this.counted.bytes = this.header.length + data.length;
    this.counted.messages = 1;
    this.assembly.adopt(data);
    this.weigh();
  }

  handOut(): void {
    const { counted, account } = this;
    this.handedOut = true;
    this.changeAccount(account);
    if (account !== "backlog") return;
    const memory = counted.bytes + counted.overhead + ROW_WEIGHT;
    this.backlog.addHandedOut(memory - counted.handedOut);
    counted.handedOut = memory;
  }

  /** Takes the data of an eager message's first frame, which is the rest of `frame`. */
  begin(fragmentId: number, frame: Reader): void {
    const { fragments } = this.owner.tables;
    if (frame.remaining < this.length) {
      fragments.open((this.fragmentId = fragmentId), this);
      this.updateLedger();
    }
    this.addFragment(0, frame.bytes, frame.position, frame.end);
    if (this.fragmentId !== undefined) fragments.catchUp(fragmentId, this);
  }

  /** Call after offering the message to the receives. Enters it in the ledger if it is unfinished. */
  watch(): void {
    const { refusal, state, draining, hasLeft } = this.peer.lifecycle;
    if (refusal && state === "closed") this.fail(refusal);
    else if (draining || hasLeft) this.onClosing();
    this.updateLedger();
  }

  addFragment(offset: number, bytes: Uint8Array, start: number, end: number): void {
    this.assembly.add(offset, bytes, start, end);
    if (this.state === "arriving") this.count(end - start, 0);
    else {
      this.peer.ledger.noteProgress();
      this.backlog.pass(end - start, 0);
    }
    this.onPiece();
  }

  onPiece(): void {
    const { assembly, receiver } = this;
    if (assembly.targetIsLost && receiver) {
      this.drop();
      receiver.reject(bufferLost("into"));
      this.owner.onReleased(this);
    }
    if (!assembly.complete) return;
    this.expectNoMore();
    if (!this.raise("complete")) this.updateLedger();
    else if (!receiver) this.owner.onReady(this);
    else {
      receiver.completeWith(assembly, this.peer);
      this.owner.onReleased(this);
    }
  }

  /** Gives false if we have answered the announcement already, so that the push's credit is unused. */
  onPush(): boolean {
    if (!this.raise("push")) return false;
    this.count(this.length, 0);
    if (this.length === 0) this.raise("complete");
    return true;
  }

  /** The sender has written the whole message into the buffer that we lent it. */
  onWritten(): void {
    const { request, assembly } = this;
    // A put is complete when its bytes are there.
    if (!request || request.putAddress) return;
    if (!this.owner.tables.loans.of(this.peer).hasLent(request.id))
      throw malformed("a message is said to be written, but has no buffer for that");
    assembly.filled(this.length - assembly.received);
    this.onPiece();
  }

  /** The sender has lent us its shared buffer, to copy the message from. */
  onLoan(): void {
    const { peer, assembly, senderRequest, length } = this;
    const loan = this.owner.tables.loans.of(peer).findBorrowed(senderRequest);
    const onEnd = (copied: boolean): void => {
      if (copied) finishRendezvous(peer, senderRequest, 0, length);
      this.onPiece();
    };
    if (loan) this.inSteps(assembly.copyFrom(loan, onEnd));
  }

  /** Says whether a standing handler is sure to ask for this message. */
  setExpected(expected: boolean): void {
    const was = this.expected;
    this.expected = expected && this.timely;
    if (was && !this.expected && this.peer.lifecycle.draining) afterwards(() => this.onClosing());
  }

  /** Gives the message to a receive, now or when it is complete. */
  giveTo(receiver: Receive<unknown>): void {
    const { assembly, failure } = this;
    if (failure || !receiver.accepts(this.length, this.peer)) {
      this.drop();
      if (failure) receiver.reject(failure);
      return;
    }
    const { target } = receiver;
    if (target) assembly.moveTo(target);
    (this.receiver = receiver).awaitRest(this);
    this.raise("receive");
    if (assembly.complete) this.onPiece();
  }

  /**
   * Takes the message back from an aborted receive, copies out the bytes already in that receive's
   * buffer, and calls `done`. If the message is complete before the copy is, the receive succeeds.
   */
  giveBack(done: () => void): void {
    const steps = this.assembly.moveOut(() => {
      if (this.assembly.targetIsLost) this.onPiece();
      else if (this.raise("giveBack")) {
        done();
        this.owner.onReleased(this);
      }
    });
    if (this.assembly.received > COPY_STEP_BYTES) this.inSteps(steps);
    else finishSteps(steps);
  }

  /** Brings the message into memory of our own. `onReady` follows, unless it is ready already. */
  fetch(): void {
    if (this.raise("fetch") && this.length === 0) this.raise("complete");
  }

  /** The bytes of a message that is `ready` and has no error. */
  take(): Uint8Array {
    this.raise("take");
    return this.assembly.handOver();
  }

  /** Throws the message away, with any data that is still to come. Its sender finishes as usual. */
  drop(): void {
    this.raise("drop");
  }

  recallBuffer(): Promise<void> | undefined {
    return this.owner.tables.loans.of(this.peer).returned;
  }

  onClosing(): void {
    if (this.expected) this.updateLedger();
    // A ucxjs sender pushes the data once it hears of the close, so the message stays readable here.
    else if (this.peer.isUcxjs) this.refuseMatch();
    else this.refuse();
  }

  refuse(): void {
    if (this.state === "announced") this.lose("refuse", this.peer.lifecycle.closedHere());
    else this.refuseMatch();
  }

  /** The sender has aborted the send. With `cut`, it has lost its buffer, and can send no data. */
  onWithdrawn(cut: boolean): void {
    const why = cut ? "lost the buffer of" : "aborted";
    const error = new UcxError(
      "UCS_ERR_CANCELED",
      `${this.peer.name}: the sender ${why} the message`,
    );
    if (cut || !this.handedOut) this.lose(cut ? "cut" : "withdraw", error);
  }

  fail(error: UcxError): void {
    this.expectNoMore();
    this.lose("cut", error);
    this.updateLedger();
  }

  describe(): PendingOperation {
    const unmatched = ACCOUNTS[this.state] === "backlog" || this.state === "fetched";
    const waitingFor = unmatched ? "a matching receive" : "the rest of its data";
    const described = { operation: "incoming message", waitingFor, bytes: this.length };
    const tagged = this.backlog.channel === Channel.Tag;
    return tagged ? { ...described, tag: toBigInt(this.key) } : described;
  }

  private get account(): CountedAs {
    const account = ACCOUNTS[this.state];
    return this.handedOut && account === "inUse" ? "none" : account;
  }

  /** Moves to the state that the table gives, if any, and tells the backlog, the sender and the ledger. */
  private raise(event: Event): boolean {
    const { state: before, assembly, account } = this;
    const state = TRANSITIONS[before][event];
    if (state === undefined) return false;
    if (state === "dropped" || state === "lost") assembly.discard();
    else if (event !== "complete") assembly.want();
    this.state = state;
    if (state !== "receiving") this.receiver = undefined;
    this.changeAccount(account);
    this.answerSender(before, state === "lost" ? statusOf("UCS_ERR_CANCELED") : 0);
    this.updateLedger();
    return true;
  }

  private lose(event: Event, error: UcxError): void {
    const { receiver } = this;
    if (TRANSITIONS[this.state][event] === undefined) return;
    this.failure ??= error;
    this.raise(event);
    receiver?.reject(error);
    if (receiver) this.owner.onReleased(this);
    else this.owner.onLost(this);
  }

  /** Sends the request, refusal or acknowledgement that is due on leaving the state `before`. */
  private answerSender(before: State, status: number): void {
    const { peer, senderRequest, length, request, state } = this;
    const unwanted = state === "dropped" || status !== 0;
    if (before === "announced") {
      if (unwanted || length === 0) finishRendezvous(peer, senderRequest, status, length);
      else if (!peer.ended) this.askForData();
    } else if (unwanted && request) {
      this.forgetRequest();
      // A ucxjs sender can stop early, and waits for this frame if it has lent us its buffer.
      if (peer.isUcxjs) finishRendezvous(peer, senderRequest, status, length);
    }
    if (unwanted || state === "taken") this.acknowledge(status);
  }

  /** Native takes any acknowledgement of a synchronous send for a match, so only a ucxjs sender is told. */
  private refuseMatch(): void {
    if (this.peer.isUcxjs && this.state !== "receiving")
      this.acknowledge(statusOf("UCS_ERR_CANCELED"));
    this.updateLedger();
  }

  private acknowledge(status: number): void {
    if (this.owesAcknowledgement) acknowledgeMatch(this.peer, this.senderRequest, status);
    this.owesAcknowledgement = false;
  }

  private askForData(): void {
    const { peer, senderRequest, length, receiver } = this;
    const { putTargets, loans } = this.owner.tables;
    const requestId = peer.host.requests.add(this);
    // Native may still choose frames when it is asked for a put.
    const putAddress = putTargets.open(this);
    // A receive that may abort lends no buffer: we would not know how many bytes to copy back out.
    const target = receiver?.mayAbort ? undefined : receiver?.target;
    const lends = loans.of(peer).suits(target, length);
    if (lends) loans.of(peer).lend(requestId, viewOf(target, 0, length), false);
    const address = putAddress ?? (lends ? requestId : 0);
    this.request = { id: requestId, putAddress };
    requestData(peer, senderRequest, { requestId, address }, length, putAddress ? TCP_RKEY : EMPTY);
  }

  private count(bytes: number, messages: number): void {
    this.counted.bytes += bytes;
    this.counted.messages += messages;
    this.weigh();
    if (this.handedOut) this.handOut();
    this.backlog.add(bytes, messages);
  }

  private weigh(): void {
    const overhead = OBJECT_WEIGHT + this.assembly.spareBytes;
    this.backlog.addOverhead(overhead - this.counted.overhead);
    this.counted.overhead = overhead;
  }

  private changeAccount(from: CountedAs): void {
    const { backlog, counted, length, account: to } = this;
    if (from === to) return;
    if (to === "inUse") backlog.countInUse(length, 1);
    if (from === "inUse") backlog.countInUse(length, -1);
    if (from !== "backlog" || counted.messages === 0) return;
    backlog.addOverhead(-counted.overhead);
    if (counted.handedOut > 0) backlog.addHandedOut(-counted.handedOut);
    backlog.remove(counted.bytes, 1);
  }

  /** The message has a ledger entry while data is due or its sender waits, so that a teardown finds it. */
  private updateLedger(): void {
    const { peer, entry, state, senderWaits } = this;
    // A peer's end fails its messages over several turns, and must still find this one.
    if (peer.ended && TRANSITIONS[state].cut !== undefined) return;
    const due = this.fragmentId !== undefined || this.request !== undefined;
    const awaited = due && (state === "fetching" || state === "receiving");
    const inLine = this.expected && senderWaits && peer.lifecycle.draining;
    const other = inLine ? Need.Handler : due || senderWaits ? Need.Nothing : undefined;
    const need = awaited ? Need.Input : other;
    if (need === entry?.need) return;
    const { answerable } = this.owner.tables;
    if (need !== undefined) this.entry = peer.ledger.enter(this, need, entry);
    else if (entry) {
      this.entry = undefined;
      peer.ledger.strike(entry);
      answerable.delete(this);
    }
    if (!entry) answerable.add(this);
    peer.advance();
  }

  private expectNoMore(): void {
    if (this.fragmentId !== undefined) this.owner.tables.fragments.close(this.fragmentId);
    this.fragmentId = undefined;
    this.forgetRequest();
  }

  private forgetRequest(): void {
    const { peer, request } = this;
    if (!request) return;
    this.request = undefined;
    peer.host.requests.delete(request.id);
    this.owner.tables.loans.of(peer).recall(request.id);
    if (request.putAddress) this.owner.tables.putTargets.close(request.putAddress);
  }

  private inSteps(steps: Steps): void {
    const { peer } = this;
    runSteps(peer.host.scheduler.ready, steps).catch((error: unknown) => peer.fail(error));
  }
}
