import { lengthOf } from "../base/bytes.js";
import { ignore } from "../base/errors.js";
import { abortable, DONE } from "../base/operation.js";
import { AM_ID } from "../bridge/am-id.js";
import { reported } from "../bridge/outcomes.js";
import { isReset, onAbort } from "../bridge/waiting.js";
import { UcxError, type Data, type Endpoint, type WorkerSettings } from "../index.js";
import type { Ending } from "./ending.js";
import type { PythonLibrary } from "./handshake.js";

/** Host memory, no callback and no user header. Each library reads as much of it as it knows. */
const AM_HEADER = new Uint8Array(14);

/** Sends to one Python peer. */
export class Sender {
  private messages = 0;
  private abortedBytes = 0;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly library: PythonLibrary,
    private readonly ending: Ending,
    private readonly settings: WorkerSettings,
  ) {}

  /** An aborted send counts too: with too low a number, ucx-py would close early. */
  get messagesSent(): number {
    return this.messages;
  }

  send(tag: bigint, data: Data, signal: AbortSignal | undefined): Promise<void> {
    return this.follow(this.endpoint.tagSend(tag, data, signal && { signal }), signal);
  }

  sendAm(data: Data, signal: AbortSignal | undefined): Promise<void> {
    // ucx-py delivers each message when it is complete, so a rendezvous would be overtaken.
    const protocol = this.library === "ucx-py" ? "eager" : undefined;
    const send = this.endpoint.amSend(AM_ID, data, { header: AM_HEADER, protocol, signal });
    return this.follow(send, signal);
  }

  /**
   * Starts all parts at once, so that no other caller's come between them. None can be taken back
   * without leaving the others behind, so after an abort they go on, from copies. Those are eager,
   * so that no close has to wait for the match of a message that was given up. To hold the
   * caller back all the same, the header of a long message is synchronous.
   */
  sendParts(
    tag: bigint,
    parts: readonly (readonly Uint8Array[])[],
    signal: AbortSignal | undefined,
  ): Promise<void> {
    const { endpoint } = this;
    if (!signal) {
      const sends = parts.map((part) => endpoint.tagSend(tag, part));
      return reported(endpoint, this.join(sends), signal);
    }
    const { rendezvousThreshold, limits } = this.settings;
    if (this.abortedBytes > limits.maxAbortedBytes) {
      throw new UcxError(
        "UCS_ERR_EXCEEDS_LIMIT",
        `${endpoint.name} has yet to receive aborted messages of more than ` +
          `limits.maxAbortedBytes (${limits.maxAbortedBytes})`,
      );
    }
    const copies = parts.map((buffers) => Buffer.concat(buffers));
    const isLong = lengthOf(copies) >= rendezvousThreshold;
    let counted = 0;
    let unsettled = copies.length;
    const stop = onAbort(signal, () => (this.abortedBytes += counted = lengthOf(copies)));
    const onSettled = (): void => {
      if (--unsettled > 0) return;
      stop();
      this.abortedBytes -= counted;
    };
    const sends = copies.map((copy, index) =>
      endpoint.tagSend(tag, copy, { protocol: "eager", sync: isLong && index === 0 }),
    );
    // On the sends themselves, so that the room is free before the program sees the peer's answer.
    for (const send of sends) send.then(onSettled, onSettled);
    return reported(endpoint, abortable(this.join(sends), signal), signal);
  }

  private follow(send: Promise<void>, signal: AbortSignal | undefined): Promise<void> {
    const counted = this.count(send);
    return counted === DONE ? DONE : reported(this.endpoint, counted, signal);
  }

  /** The sends of one message's parts, as one. */
  private join(parts: readonly Promise<void>[]): Promise<void> {
    const sends = parts.map((part) =>
      this.count(part).catch((error: unknown) => {
        if (this.endpoint.state === "open") this.ending.abandon(error as UcxError);
        throw error;
      }),
    );
    // No buffer may be in use once the call has settled.
    return Promise.allSettled(sends)
      .then(() => Promise.all(sends))
      .then(ignore);
  }

  private count(send: Promise<void>): Promise<void> {
    if (["closing", "closed"].includes(this.endpoint.state)) return send;
    this.messages++;
    if (send === DONE) return send;
    const noted = send.catch((error: unknown) => {
      if (isReset(error)) this.ending.reportLoss(error);
      throw error;
    });
    return this.ending.include(noted);
  }
}
