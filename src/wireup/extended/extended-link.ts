import { malformed, type UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { Cancel } from "../../base/scheduler.js";
import type { Context } from "../../protocols/context.js";
import { FrameId, frameName } from "../../protocols/frame-ids.js";
import { closeGracefully, LINGER_MS } from "../../protocols/peer/closing.js";
import { openAllowances, type ReceiveLimits } from "../../protocols/peer/flow.js";
import { Peer, type Link } from "../../protocols/peer/peer.js";
import type { ErrorMode } from "../../protocols/settings.js";
import type { Lane } from "../../transports/lane.js";
import { Attempt } from "../attempts.js";
import type { Handshake } from "../handshake.js";
import { encodeAnswer, encodeFailure, readFailure } from "./greeting.js";

/** The lane itself names the endpoint, so the id in UCX's frames is only a placeholder. */
const ANY_ID = 1;

/** A ucxjs peer: one lane for both directions, and a word from each side at the end. */
export class ExtendedLink implements Link {
  /** Our own try at getting a lane. It is called off if the peer's comes first. */
  readonly attempt = new Attempt();
  private saidGoodbye = false;
  private heardGoodbye = false;
  private stopLingering: Cancel | undefined = undefined;

  static create(context: Context, name: string, errorMode: ErrorMode): ExtendedLink {
    return new Peer(context, name, errorMode, (peer) => new ExtendedLink(peer)).link;
  }

  private constructor(readonly peer: Peer) {
    peer.extended = true;
    peer.remoteId = ANY_ID;
  }

  /** Answers a greeting, and starts on its lane. `announce` runs before any frame is delivered. */
  welcome(
    handshake: Handshake,
    theirs: ReceiveLimits,
    reasons: readonly string[],
    announce?: () => void,
  ): void {
    const { peer } = this;
    if (!peer.ended)
      handshake.write(encodeAnswer({ type: "welcome", limits: peer.context.settings.limits }));
    this.start(handshake, theirs, reasons, announce);
  }

  start(
    handshake: Handshake,
    theirs: ReceiveLimits,
    reasons: readonly string[],
    announce?: () => void,
  ): void {
    const { peer } = this;
    handshake.handOver(peer, (lane) => {
      if (peer.route) return; // The second end of a loopback.
      openAllowances(peer, theirs);
      peer.establish(lane, reasons);
      announce?.();
    });
  }

  onFrame(id: number, frame: Reader): void {
    if (id === FrameId.Goodbye) this.onGoodbye();
    else if (id === FrameId.Fault) {
      const fault = readFailure(frame, "the peer ended the connection");
      this.saidGoodbye = true; // It needs no fault in return.
      this.peer.fail(fault);
    } else throw malformed(`an unexpected ${frameName(id)} frame`);
  }

  onLaneEnd(_lane: Lane, error: Error | undefined): void {
    this.stopLingering?.();
    this.peer.end(this.saidGoodbye || this.heardGoodbye ? undefined : this.peer.lost(error));
  }

  requestRemoteId(): void {
    // There is none to ask for.
  }

  disconnect(): void {
    const { lane } = this.peer;
    this.saidGoodbye = true;
    lane?.begin(FrameId.Goodbye, 0);
    lane?.commit();
    if (this.heardGoodbye) this.peer.end();
  }

  release(error: UcxError | undefined): void {
    const { peer } = this;
    const { lane } = peer;
    this.attempt.abort(error ?? peer.closedHere());
    if (!error || this.saidGoodbye || lane?.closed !== false) return;
    const fault = encodeFailure(
      FrameId.Fault,
      error.status,
      error.message.replace(`${peer.name}: `, ""),
    );
    lane.payload(fault, 0, fault.length);
    if (lane.pipe.detectsDeath || error.code === "UCS_ERR_ENDPOINT_TIMEOUT") return;
    // Closing a socket with unread input resets it, and the reset can overtake the fault.
    peer.disownLane(lane);
    lane.ignoreInput();
    lane.flush();
    const { scheduler, lingering } = peer.context;
    const stop = (): void => {
      cancel();
      lingering.delete(stop);
      lane.close();
    };
    const cancel = scheduler.after(LINGER_MS, stop);
    lingering.add((this.stopLingering = stop));
  }

  /** What we have sent still goes out, unless that takes credit which will never come. */
  private onGoodbye(): void {
    const { peer } = this;
    this.heardGoodbye = true;
    peer.refusal ??= peer.closedThere();
    if (this.saidGoodbye || peer.outbox.starved) peer.end();
    else void closeGracefully(peer, { refusal: peer.refusal, awaitMatches: true });
  }
}
