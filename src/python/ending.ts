import { ignore, malformed } from "../base/errors.js";
import { endOf } from "../bridge/outcomes.js";
import { isReset } from "../bridge/waiting.js";
import type { CloseNotice, CloseOptions, Endpoint, UcxError } from "../index.js";
import { encodeGoodbye, isGoodbye } from "./framing.js";
import type { Agreement } from "./handshake.js";

/** Closes as the peer's library does, and tells an ordinary end from a failure. */
export class Ending {
  readonly closed: Promise<CloseNotice>;
  private readonly endpoint: Endpoint;
  private readonly theirControlTag: bigint | undefined;
  private underWay = 0;
  private onSettled: () => void = ignore;
  /** UCXX always closes by force. ucx-py may, once it has said goodbye. */
  private resetIsOrdinary: boolean;
  /** ucx-py has everything but perhaps our goodbye, which lets it close by force too. */
  private onlyGoodbyeIsLeft = false;
  private loss: UcxError | undefined = undefined;

  constructor(endpoint: Endpoint, { ours, theirs }: Agreement) {
    this.endpoint = endpoint;
    this.theirControlTag = theirs.control;
    this.resetIsOrdinary = theirs.control === undefined;
    const stop =
      ours.control === undefined
        ? ignore
        : endpoint.onTag(ours.control, ({ data }) => this.onControl(data));
    this.closed = endOf(endpoint).then(async ({ error }) => {
      while (this.underWay > 0) await new Promise<void>((resolve) => (this.onSettled = resolve));
      stop();
      const failure = this.loss ?? this.failureIn(error);
      return failure ? { error: failure } : {};
    });
  }

  /** `closed` waits for a call that may yet report a loss. */
  include<T>(call: Promise<T>): Promise<T> {
    const settled = (): void => {
      this.underWay--;
      this.onSettled();
    };
    this.underWay++;
    call.then(settled, settled);
    return call;
  }

  /** A message was cut, so the end is not an ordinary one. */
  reportLoss(error: UcxError): void {
    this.loss ??= error;
  }

  /** For when it is no longer known where one message ends and the next begins. */
  abandon(error: UcxError): void {
    this.reportLoss(error);
    this.endpoint.peer.fail(error);
  }

  async close(messagesSent: number, options: CloseOptions | undefined): Promise<void> {
    const { endpoint, theirControlTag } = this;
    if (theirControlTag !== undefined && !options?.force && endpoint.state === "open") {
      // The goodbye makes ucx-py hang up, so it is asked first to confirm what came before.
      void this.include(endpoint.flush().then(() => (this.onlyGoodbyeIsLeft = true)));
      void endpoint.tagSend(theirControlTag, encodeGoodbye(messagesSent));
    }
    try {
      await endpoint.close(options);
    } catch (error) {
      if (!isReset(error) || (await this.closed).error) throw error;
    }
  }

  /** A reset is no ordinary end if something that was sent may not have arrived. */
  private failureIn(error: UcxError | undefined): UcxError | undefined {
    const { loss } = this.endpoint.peer;
    if (error?.code !== "UCS_ERR_CONNECTION_RESET") return error ?? loss.error;
    if (this.onlyGoodbyeIsLeft) return undefined;
    return this.resetIsOrdinary ? loss.error : error;
  }

  private onControl(data: Uint8Array): void {
    if (isGoodbye(data)) this.resetIsOrdinary = true;
    else this.abandon(malformed(`${this.endpoint.name} sent a control message that is no goodbye`));
  }
}
