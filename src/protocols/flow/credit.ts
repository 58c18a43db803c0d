import type { Lane } from "../../transports/lane.js";
import { FrameId } from "../wire/frame-ids.js";
import { FLOW_KINDS, type Amount, type Flow } from "./flows.js";

/** Either end of a flow. `id` is the call's, for a stream of a call, and else 0. */
export interface FlowEnd {
  readonly flow: Flow;
  readonly id: number;
}

/** The peer, as the two ends of a flow need it. */
export interface FlowHost {
  /** The lane for a frame that never waits its turn, unless the peer can take none. */
  answerLane(): Lane | undefined;
}

/** The four frames of flow control have the same fields. */
export function sendAmount(
  host: FlowHost,
  frame: number,
  { flow, id }: FlowEnd,
  bytes: number,
  messages: number,
): void {
  const lane = host.answerLane();
  lane?.begin(frame, 25).u8(flow).u64(id).u64(bytes).u64(messages);
  lane?.commitAnswer();
}

/** The sender's end of a flow: what it may still send. Until `open` that is anything, as towards a native peer. */
export class Credit implements FlowEnd {
  private limit = Infinity;
  private bytesLeft = Infinity;
  private messagesLeft = Infinity;
  /** The bytes that we have asked for since the last grant, or -1. */
  private asked = -1;

  constructor(
    private readonly host: FlowHost,
    readonly flow: Flow,
    readonly id: number,
    private readonly onGrant: () => void,
  ) {}

  /** The receiver's limit on the bytes that wait: credit never covers a longer message. */
  get limitBytes(): number {
    return this.limit;
  }

  get bytes(): number {
    return this.bytesLeft;
  }

  open(limit: Amount = { bytes: Infinity, messages: Infinity }): this {
    const { least, prepaid, countsMessages } = FLOW_KINDS[this.flow];
    this.limit = limit.bytes;
    this.bytesLeft = prepaid ? Math.min(limit.bytes, least.bytes) : 0;
    if (countsMessages) this.messagesLeft = prepaid ? Math.min(limit.messages, least.messages) : 0;
    return this;
  }

  /** Whether one more message of so many bytes may go. */
  covers(bytes: number): boolean {
    // An active message's header can exceed a tiny limit, and then goes once all else is consumed.
    return (bytes <= this.bytesLeft || this.bytesLeft >= this.limit) && this.messagesLeft >= 1;
  }

  /** Gives false, and takes nothing, unless it covers a message of so many bytes. */
  take(bytes: number): boolean {
    if (!this.covers(bytes)) return false;
    this.bytesLeft -= bytes;
    this.messagesLeft--;
    return true;
  }

  /** As `take`, for the data of a message that is counted already. Asks for what it lacks. */
  takeBytes(bytes: number): boolean {
    const covered = bytes <= this.bytesLeft;
    if (covered) this.bytesLeft -= bytes;
    else if (bytes <= this.limit) this.askFor(bytes);
    return covered;
  }

  /** Tells the receiver, once, that a message of so many bytes waits. */
  ask(bytes: number): void {
    this.askFor(this.messagesLeft < 1 ? 0 : bytes);
  }

  grant(bytes: number, messages: number): void {
    this.bytesLeft += bytes;
    this.messagesLeft += messages;
    this.asked = -1;
    this.onGrant();
  }

  /** Gives back all beyond the least window. */
  giveBack(): void {
    const { least, countsMessages } = FLOW_KINDS[this.flow];
    const bytes = Math.max(0, this.bytesLeft - least.bytes);
    const messages = countsMessages ? Math.max(0, this.messagesLeft - least.messages) : 0;
    this.bytesLeft -= bytes;
    this.messagesLeft -= messages;
    sendAmount(this.host, FrameId.CreditReturn, this, bytes, messages);
    // A message that the credit had covered has to ask again.
    this.grant(0, 0);
  }

  private askFor(bytes: number): void {
    // A call's message that was aborted must not speak for the next. A push and a message can both wait.
    if (FLOW_KINDS[this.flow].buffers ? bytes <= this.asked : bytes === this.asked) return;
    this.asked = bytes;
    sendAmount(this.host, FrameId.Starved, this, bytes, 0);
  }
}
