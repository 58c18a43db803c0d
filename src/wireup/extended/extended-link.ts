import { malformed, type UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { PeerTable } from "../../protocols/peer/peer-table.js";
import type { Link } from "../../protocols/peer/link.js";
import type { Peer } from "../../protocols/peer/peer.js";
import type { Profile } from "../../protocols/peer/profile.js";
import type { ErrorMode } from "../../protocols/peer/settings.js";
import { FrameId, frameName } from "../../protocols/wire/frame-ids.js";
import type { Lane } from "../../transports/lane.js";
import { Attempt } from "../attempts.js";
import type { Handshake } from "../handshake.js";
import { encodeAnswer, failurePayload, readFailure, termsOf, type Terms } from "./greeting.js";

/** The lane itself names the endpoint, so the id in UCX's frames is only a placeholder. */
const ANY_ID = 1;

/** A ucxjs peer: one lane for both directions, and a word from each side at the end. */
export class ExtendedLink implements Link {
  /** Our own try at getting a lane. It is called off if the peer's comes first. */
  readonly attempt = new Attempt();
  private lane: Lane | undefined = undefined;
  private saidGoodbye = false;
  /** The peer has ended the connection, or needs only our goodbye to. */
  private heard: "goodbye" | "fault" | undefined = undefined;

  /** `where` is the peer's address, URL or uuid. */
  static create(
    peers: PeerTable,
    where: string,
    errorMode: ErrorMode,
    facts: Partial<Pick<Profile, "isSelf" | "byAddress">> = {},
  ): ExtendedLink {
    return peers.add(
      { kind: "ucxjs", name: `peer ${where}`, errorMode, remoteId: ANY_ID, ...facts },
      (peer) => new ExtendedLink(peer, peers, where),
    );
  }

  private constructor(
    readonly peer: Peer,
    private readonly peers: PeerTable,
    private readonly where: string,
  ) {}

  /** Takes what the peer has said of itself. Call it before the lane starts. */
  agree({ limits, maxFrameBytes, name, uuid }: Terms): void {
    const { peer, where } = this;
    if (this.lane) return; // The second end of an endpoint that is joined to itself.
    peer.learn({
      limits,
      maxFrameBytes,
      uuid,
      // Where it is stays in, so that a name cannot pass for another peer.
      name: name === undefined ? peer.name : `peer ${name} (${where})`,
    });
  }

  /** Answers a greeting, and starts on its lane. `announce` runs before any frame is delivered. */
  welcome(handshake: Handshake, reasons: readonly string[], announce?: () => void): void {
    const { peer, peers } = this;
    if (!peer.ended) handshake.write(encodeAnswer({ type: "welcome", terms: termsOf(peers) }));
    this.start(handshake, reasons, announce);
  }

  start(handshake: Handshake, reasons: readonly string[], announce?: () => void): void {
    handshake.handOver(this.peer, (lane) => {
      if (this.lane) return;
      this.peer.wire((this.lane = lane), [...reasons, ...handshake.reasons]);
      announce?.();
    });
  }

  onFrame(id: number, frame: Reader): void {
    const { peer } = this;
    if (id !== FrameId.Goodbye && id !== FrameId.Fault)
      throw malformed(`an unexpected ${frameName(id)} frame`);
    const fault = id === FrameId.Fault && readFailure(frame, "the peer ended the connection");
    this.heard = fault ? "fault" : "goodbye";
    if (fault) peer.fail(fault);
    else peer.lifecycle.raise("goodbye");
  }

  onLaneEnd(lane: Lane, error: Error | undefined): void {
    this.peers.stopLingering(lane);
    this.peer.lifecycle.raise("laneEnd", error);
  }

  requestRemoteId(): void {
    // There is none to ask for.
  }

  takeLeave(lane: Lane): void {
    this.saidGoodbye = true;
    this.sendLastReceipt(lane);
    lane.begin(FrameId.Goodbye, 0);
    lane.commit();
  }

  release(error: UcxError | undefined): void {
    const { peer, lane } = this;
    this.attempt.abort(peer.lifecycle.refusal);
    if (lane?.closed !== false) return;
    if (error && this.heard !== "fault") this.sendFault(lane, error);
    else if (this.saidGoodbye) this.sendLastReceipt(lane);
  }

  /** A peer that is too busy to ask before we have gone learns from this what has arrived. */
  private sendLastReceipt(lane: Lane): void {
    if (!this.heard) this.peer.receipts.send(lane);
  }

  private sendFault(lane: Lane, error: UcxError): void {
    const { peer } = this;
    const text = error.message.replace(`${peer.name}: `, "");
    const fault = failurePayload(error.status, text, peer.maxFrameBytes);
    lane.begin(FrameId.Fault, fault.length).raw(fault);
    if (lane.pipe.detectsDeath || error.code === "UCS_ERR_ENDPOINT_TIMEOUT") return;
    // Closing a socket with unread input resets it, and the reset can overtake the fault.
    peer.disownLane(lane);
    lane.ignoreInput();
    lane.flush();
    this.peers.linger(lane);
  }
}
