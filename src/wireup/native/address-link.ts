import { malformed, UcxError } from "../../base/errors.js";
import { formatSocketAddress } from "../../base/ip.js";
import type { Reader } from "../../base/reader.js";
import { randomId, type Cancel } from "../../base/scheduler.js";
import { FrameId, frameName } from "../../protocols/frame-ids.js";
import { linger } from "../../protocols/peer/closing.js";
import type { Link, Peer } from "../../protocols/peer/peer.js";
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
  /** The peer's data ports, by which the lanes that it dials are recognised. */
  readonly senders = new Set<string>();
  serial = NO_SERIAL;
  /** The lane that carried the peer's wireup message. It lasts as long as the peer's endpoint. */
  wiredLane: Lane | undefined = undefined;

  private readonly attempt = new Attempt();
  private outbound: Lane | undefined = undefined;
  private lease: Lease | undefined = undefined;
  /** A wireup message that waits for the outbound lane. */
  private due: number | undefined = undefined;

  private requested = false;
  private cancelRequestDeadline: Cancel | undefined = undefined;
  private leaving = false;
  /** Set once the outbound lane is lost; the others are then read to their end. */
  private loss: UcxError | undefined = undefined;

  constructor(
    readonly peer: Peer,
    private readonly host: AddressLinkHost,
  ) {
    peer.routesById = true;
  }

  /** One that closes still pairs while it has sends to flush, or may be paired over there already. */
  get canPair(): boolean {
    return this.requested || !(this.leaving || this.loss);
  }

  get hasInbound(): boolean {
    return this.inboundLanes().length > 0;
  }

  /** Opens the outbound lane. A failure ends the peer. */
  dial(selection: Selection): void {
    const { peer, attempt } = this;
    const candidates = selection.candidates.filter((candidate) => candidate.kind === "socket");
    const work = async (): Promise<void> => {
      if (candidates.length === 0) throw unreachable(selection);
      const handshake = await firstThatWorks(candidates, attempt.signal, (candidate) =>
        this.openLane(candidate),
      );
      handshake.handOver(peer, (lane) => {
        this.outbound = lane;
        if (this.due !== undefined) this.send(this.due);
        peer.establish(lane, selection.reasons);
      });
    };
    this.host.here.outgoing
      .run(work, undefined, attempt)
      .catch((error: unknown) => peer.fail(error));
  }

  send(type: number): void {
    const { peer, outbound, serial } = this;
    this.due = outbound ? undefined : type;
    if (!outbound) return;
    const { here } = this.host;
    // Native selects again from a request, and must find there what it has selected before.
    const leases = type === WireupType.Request ? [...(here.published ?? []), this.lease] : [];
    const ports = new Map(
      leases.flatMap((lease) =>
        lease ? [[formatSocketAddress(lease.address), lease.address] as const] : [],
      ),
    );
    const { identity } = here.requireNetwork();
    const entries = workerEntries([...ports.values()], here.published?.length ?? 0, identity);
    const { errorMode, id: sourceId, remoteId: destinationId } = peer;
    sendWireupMessage(outbound, {
      type,
      errorMode,
      serial,
      sourceId,
      destinationId,
      address: { uuid: here.uuid, entries },
    });
  }

  onRequest(message: WireupMessage): void {
    const { peer } = this;
    if (this.requested) checkErrorMode(peer.errorMode, message.errorMode);
    peer.errorMode = message.errorMode;
    peer.remoteId = message.sourceId;
    // When both have asked, only the worker with the higher uuid answers.
    const crossed = this.requested && (message.address.uuid ?? 0n) > this.host.here.uuid;
    if (!crossed) this.send(WireupType.Reply);
    this.onReply(message);
  }

  onReply(message: WireupMessage): void {
    const { remoteId } = this.peer;
    if (remoteId !== 0 && remoteId !== message.sourceId)
      throw new UcxError("UCS_ERR_CONNECTION_RESET", "the peer closed its endpoint during wireup");
    this.cancelRequestDeadline?.();
    this.peer.remoteId = message.sourceId;
    this.peer.liveness.start();
    this.peer.outbox.pump();
  }

  requestRemoteId(): void {
    if (this.requested) return;
    const { peer } = this;
    const { connectMs } = peer.context.settings.timeouts;
    this.requested = true;
    this.send(WireupType.Request);
    this.cancelRequestDeadline = peer.context.scheduler.after(connectMs, () => {
      const causes = `it is not progressing, cannot reach our data port, or is not in error mode "${peer.errorMode}"`;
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
    peer.dropLane(lane);
    if (this.leaving) peer.end();
    else if (lane === this.outbound) this.onOutboundLost(peer.lost(error));
    else if (this.loss || (peer.anonymous && !this.outbound)) {
      if (!this.hasInbound) peer.end(this.loss ?? peer.lost(error));
    } else if (error || this.hasUnfinishedInput()) peer.end(peer.lost(error));
    else if (lane === this.wiredLane) confirmDeparture(peer);
    else if (this.requested && peer.remoteId === 0) {
      const message = `the peer dropped its endpoint instead of answering; is its error mode "${peer.errorMode}" too?`;
      peer.fail(new UcxError("UCS_ERR_CONNECTION_RESET", message));
    }
  }

  disconnect(): void {
    this.leaving = true;
    afterAnswersAreRead(this.peer, () => this.endBetweenMessages());
  }

  /**
   * Closing a lane that native sends on would fail its endpoint, so a clean close leaves those. But a
   * sender whose message is cut has to fail, or its flush would vouch for that message.
   */
  release(error: UcxError | undefined): void {
    this.attempt.abort(error ?? this.peer.closedHere());
    this.cancelRequestDeadline?.();
    this.lease?.release();
    this.host.onRelease(
      this,
      this.leaving && !error && !this.isMidMessage() ? this.inboundLanes() : [],
    );
  }

  private endBetweenMessages(): void {
    const { peer } = this;
    if (peer.lane && this.isMidMessage())
      peer.flusher.ping(peer.lane, () => this.endBetweenMessages());
    else peer.end();
  }

  private inboundLanes(): Lane[] {
    return [...this.peer.lanes].filter((lane) => lane !== this.outbound);
  }

  private hasUnfinishedInput(): boolean {
    return this.peer.context.fragments.awaits(this.peer);
  }

  /** A posted receive can still match a rendezvous after the close has flushed. */
  private isMidMessage(): boolean {
    return this.hasUnfinishedInput() || this.peer.owed > 0;
  }

  private onOutboundLost(loss: UcxError): void {
    const { peer } = this;
    this.loss = loss;
    peer.stopSending(loss);
    if (this.hasInbound) linger(peer, loss);
    else peer.end(loss);
  }

  private async openLane({ device, remote }: SocketCandidate): Promise<Handshake> {
    const { here } = this.host;
    const { attempt } = this;
    this.lease?.release();
    const lease = (this.lease = await here.leasePort(device.host));
    if (this.peer.ended) lease.release();
    attempt.stage = `waiting for the peer's data port ${formatSocketAddress(remote)}`;
    const handshake = new Handshake(await here.requireNetwork().connect(remote, attempt.signal));
    // Native shares a socket between lanes with the same number, and counts its own from 0.
    const key = randomId(here.context.surroundings.random);
    handshake.write(encodeConnectionRequest({ toEndpoint: false, key, sender: lease.address }));
    return guarded(handshake, async () => {
      const { id, frame } = await handshake.readFrame(attempt.signal);
      if (id !== FrameId.Connection || frame.u32() !== ConnectionEvent.Ack)
        throw malformed("a lane was not acknowledged");
      return handshake;
    });
  }
}
