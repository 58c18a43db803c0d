import { malformed, UcxError } from "../../base/errors.js";
import { formatSocketAddress } from "../../base/ip.js";
import type { Reader } from "../../base/reader.js";
import { randomId, type Cancel } from "../../base/scheduler.js";
import { FrameId, frameName } from "../../protocols/wire/frame-ids.js";
import { connectionLost } from "../../protocols/peer/lifecycle.js";
import type { Link } from "../../protocols/peer/link.js";
import type { Peer } from "../../protocols/peer/peer.js";
import type { Profile } from "../../protocols/peer/profile.js";
import type { Lane } from "../../transports/lane.js";
import { workerEntries } from "../address/tcp-entry.js";
import { Attempt } from "../attempts.js";
import type { Lease } from "../data-ports.js";
import { guarded, Handshake } from "../handshake.js";
import type { Selection, SocketCandidate } from "../selection.js";
import { firstThatWorks, unreachable, type LocalWorker } from "../local-worker.js";
import { ConnectionEvent, encodeConnectionRequest } from "./connection-packet.js";
import { afterAnswersAreRead, confirmDeparture } from "./departure.js";
import {
  checkErrorMode,
  NO_SERIAL,
  readWireupMessage,
  sendWireupMessage,
  WireupType,
  type WireupMessage,
} from "./wireup-message.js";

/** The worker's side of what concerns more than one link. */
export interface AddressLinkHost {
  readonly here: LocalWorker;
  onWireup(source: AddressLink, message: WireupMessage, lane: Lane): void;
  onRelease(link: AddressLink, lanesToKeep: readonly Lane[]): void;
}

/**
 * A native peer known by its worker address. Each side dials its own lane and sends only on that.
 * Endpoint ids are exchanged only when a send needs one, as native does: plain tag messages then
 * work whatever error mode the other side has chosen.
 */
export class AddressLink implements Link {
  private serial = NO_SERIAL;
  /** The lane that carried the peer's wireup message. It lasts as long as the peer's endpoint. */
  private wiredLane: Lane | undefined = undefined;
  readonly attempt = new Attempt();
  private outbound: Lane | undefined = undefined;
  private lease: Lease | undefined = undefined;
  /** A wireup message that waits for the outbound lane. */
  private due: number | undefined = undefined;

  private requested = false;
  private cancelRequestDeadline: Cancel | undefined = undefined;
  private leaving = false;
  /** The outbound lane is lost; the others are then read to their end. */
  private lost = false;

  constructor(
    readonly peer: Peer,
    private readonly host: AddressLinkHost,
  ) {}

  get anonymous(): boolean {
    return this.peer.profile.kind === "anonymous";
  }

  /** One that closes still pairs while it has sends to flush, or may be paired over there already. */
  get canPair(): boolean {
    return this.requested || !(this.leaving || this.lost);
  }

  get hasInbound(): boolean {
    return this.inboundLanes().length > 0;
  }

  identify(serial: number, facts: Pick<Profile, "name" | "errorMode" | "putsOnRequest">): void {
    this.serial = serial;
    this.peer.learn({ ...facts, kind: "address" });
  }

  /** The peer's wireup message has come on this lane. */
  noteWiredLane(lane: Lane): void {
    this.wiredLane = lane;
  }

  /** Whether the lane has to stay this link's. */
  needs(lane: Lane): boolean {
    return lane === this.peer.lane || lane === this.wiredLane;
  }

  /** Opens the outbound lane. A failure ends the peer. */
  dial(selection: Selection): void {
    const { peer, attempt } = this;
    attempt.peer = peer.name;
    const candidates = selection.candidates.filter((candidate) => candidate.kind === "socket");
    const work = async (): Promise<void> => {
      if (candidates.length === 0) throw unreachable(selection);
      const handshake = await firstThatWorks(candidates, attempt.signal, (candidate) =>
        this.openLane(candidate),
      );
      handshake.handOver(peer, (lane) => {
        this.outbound = lane;
        if (this.due !== undefined) this.send(this.due);
        peer.wire(lane, selection.reasons);
      });
    };
    this.host.here.outgoing
      .run(work, undefined, attempt)
      .catch((error: unknown) => peer.fail(error));
  }

  send(type: number, ids: Pick<Profile, "errorMode" | "remoteId"> = this.peer.profile): void {
    const { peer, outbound, serial } = this;
    this.due = outbound ? undefined : type;
    if (!outbound) return;
    const { here } = this.host;
    // Native selects again from a request, and must find there what it has selected before.
    // Of equals it takes the first, so that is the one which this lane has shown to work.
    const leases = type === WireupType.Request ? [this.lease, ...(here.published ?? [])] : [];
    const ports = new Map(
      leases.flatMap((lease) =>
        lease ? [[formatSocketAddress(lease.address), lease.address] as const] : [],
      ),
    );
    const { identity } = here.requireNetwork();
    const entries = workerEntries([...ports.values()], here.published?.length ?? 0, identity);
    const { errorMode, remoteId: destinationId } = ids;
    sendWireupMessage(outbound, {
      type,
      errorMode,
      serial,
      sourceId: peer.id,
      destinationId,
      address: { uuid: here.uuid, entries },
    });
    if (type === WireupType.EndpointRemoved) peer.ledger.noteAnswer(outbound.framesSent);
  }

  onRequest(message: WireupMessage): void {
    const { peer } = this;
    if (this.requested) checkErrorMode(peer.profile.errorMode, message.errorMode);
    // When both have asked, only the worker with the higher uuid answers.
    const crossed = this.requested && (message.address.uuid ?? 0n) > this.host.here.uuid;
    // The reply has to precede the sends that have waited for the id.
    if (!crossed)
      this.send(WireupType.Reply, { errorMode: message.errorMode, remoteId: message.sourceId });
    this.cancelRequestDeadline?.();
    peer.learn({ errorMode: message.errorMode, remoteId: message.sourceId });
  }

  onReply(message: WireupMessage): void {
    const { remoteId } = this.peer.profile;
    if (remoteId !== 0 && remoteId !== message.sourceId)
      throw new UcxError("UCS_ERR_CONNECTION_RESET", "the peer closed its endpoint during wireup");
    this.cancelRequestDeadline?.();
    this.peer.learn({ remoteId: message.sourceId });
  }

  requestRemoteId(): void {
    if (this.requested) return;
    const { peer } = this;
    const { connectMs } = peer.host.settings.timeouts;
    this.requested = true;
    this.send(WireupType.Request);
    this.cancelRequestDeadline = peer.host.scheduler.after(connectMs, () => {
      const port = this.lease ? ` ${formatSocketAddress(this.lease.address)}` : "";
      const causes = `it is not progressing, cannot reach our data port${port} (a firewall, or its UCX_NET_DEVICES), or does not take errorMode "${peer.profile.errorMode}"`;
      peer.fail(
        new UcxError(
          "UCS_ERR_TIMED_OUT",
          `no wireup reply in ${connectMs} ms (timeouts.connectMs): ${causes}`,
        ),
      );
    });
  }

  onFrame(id: number, frame: Reader, lane: Lane): void {
    if (id === FrameId.Wireup) this.host.onWireup(this, readWireupMessage(frame), lane);
    else if (id !== FrameId.Connection) throw malformed(`an unexpected ${frameName(id)} frame`);
  }

  onLaneEnd(lane: Lane, error: Error | undefined): void {
    const { peer } = this;
    const { lifecycle } = peer;
    peer.disownLane(lane);
    if (lane === this.outbound) {
      this.lost = true;
      lifecycle.raise("hangUp", connectionLost(peer.name, error));
    }
    if (this.leaving) lifecycle.raise("laneEnd");
    else if (this.lost || (this.anonymous && !this.outbound)) {
      if (!this.hasInbound) lifecycle.raise("laneEnd", error);
    } else if (error || this.hasUnfinishedInput()) lifecycle.raise("laneEnd", error);
    else if (lane === this.wiredLane) confirmDeparture(peer);
    else if (this.requested && peer.profile.remoteId === 0) {
      const message = `the peer dropped its endpoint instead of answering; is its error mode "${peer.profile.errorMode}" too (errorMode)?`;
      peer.fail(new UcxError("UCS_ERR_CONNECTION_RESET", message));
    }
  }

  takeLeave(lane: Lane): void {
    this.leaving = true;
    afterAnswersAreRead(this.peer, lane, () => this.endBetweenMessages(lane));
  }

  /**
   * Closing a lane that native sends on would fail its endpoint, so a clean close leaves those. But a
   * sender whose message is cut has to fail, or its flush would vouch for that message.
   */
  release(error: UcxError | undefined): void {
    this.attempt.abort(this.peer.lifecycle.refusal);
    this.cancelRequestDeadline?.();
    this.lease?.release();
    this.host.onRelease(
      this,
      this.leaving && !error && !this.isMidMessage() ? this.inboundLanes() : [],
    );
  }

  private endBetweenMessages(lane: Lane): void {
    const { ledger, lifecycle } = this.peer;
    if (this.isMidMessage()) ledger.whenRead(lane, () => this.endBetweenMessages(lane));
    else lifecycle.raise("parted");
  }

  private inboundLanes(): Lane[] {
    return [...this.peer.lanes].filter((lane) => lane !== this.outbound);
  }

  private hasUnfinishedInput(): boolean {
    return this.host.here.fragments.awaits(this.peer);
  }

  /** A posted receive can still match a rendezvous after the close has flushed. */
  private isMidMessage(): boolean {
    return this.hasUnfinishedInput() || this.peer.ledger.isOwed;
  }

  private async openLane({ device, remote }: SocketCandidate): Promise<Handshake> {
    const { here } = this.host;
    const { attempt } = this;
    this.lease?.release();
    attempt.stage = `waiting for the peer's data port ${formatSocketAddress(remote)}`;
    const handshake = new Handshake(await here.requireNetwork().connect(remote, attempt.signal));
    return guarded(handshake, async () => {
      // The peer has just answered the address that the routes chose; any other is a guess.
      const { host } = handshake.pipe.local;
      const lease = (this.lease = await here.leasePort(here.allows(host) ? host : device.host));
      if (this.peer.ended) lease.release();
      // Native shares a socket between lanes with the same number, and counts its own from 0.
      const key = randomId(here.random);
      handshake.write(encodeConnectionRequest({ toEndpoint: false, key, sender: lease.address }));
      const { id, frame } = await handshake.readFrame(attempt.signal).catch((error: unknown) => {
        if (attempt.signal.aborted || !handshake.ended) throw error;
        const { code, message } = error as UcxError;
        const hint =
          "a ucxjs worker does that unless its address is from getAddress({ native: true })";
        throw new UcxError(code, `${message}; ${hint}`);
      });
      if (id !== FrameId.Connection || frame.u32() !== ConnectionEvent.Ack)
        throw malformed("a lane was not acknowledged");
      return handshake;
    });
  }
}
