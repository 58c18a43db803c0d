import { ignore, malformed } from "../../base/errors.js";
import { formatSocketAddress, type SocketAddress } from "../../base/ip.js";
import { hex } from "../../base/text.js";
import { closeGracefully } from "../../protocols/peer/closing.js";
import { Peer } from "../../protocols/peer/peer.js";
import type { ErrorMode } from "../../protocols/settings.js";
import type { Lane } from "../../transports/lane.js";
import type { PackedAddress } from "../address/packed-address.js";
import { putsOnRequest, tcpAddresses } from "../address/tcp-entry.js";
import type { Handshake } from "../handshake.js";
import type { Selection } from "../selection.js";
import type { LocalWorker } from "../local-worker.js";
import { AddressLink, type AddressLinkHost } from "./address-link.js";
import { encodeConnectionAck } from "./connection-packet.js";
import { WireupType, type WireupMessage } from "./wireup-message.js";

/**
 * All of a worker's native peers by address. A lane that native dials says only which data port it
 * comes from, so it joins an endpoint to that port if there is one, and is anonymous until then.
 */
export class AddressLinks implements AddressLinkHost {
  private readonly bySender = new Map<string, Set<AddressLink>>();

  constructor(readonly here: LocalWorker) {}

  /** Whether we have an endpoint to the worker with this data port. */
  expects(sender: SocketAddress): boolean {
    return this.linksFrom(formatSocketAddress(sender)).some(({ peer }) => !peer.anonymous);
  }

  connect(
    address: PackedAddress,
    selection: Selection,
    serial: number,
    errorMode: ErrorMode,
  ): Peer {
    const waiting = senderKeys(address)
      .flatMap((key) => this.linksFrom(key))
      .find(({ peer }) => peer.anonymous && !peer.refusal);
    const link = waiting ?? this.create("");
    link.peer.errorMode = errorMode;
    this.identify(link, address, serial);
    link.dial(selection);
    return link.peer;
  }

  acceptLane(handshake: Handshake, sender: SocketAddress): void {
    const key = formatSocketAddress(sender);
    const known = this.linksFrom(key).find(
      (link) => !link.peer.anonymous && !link.peer.refusal && !link.hasInbound,
    );
    const link = known ?? this.create(key);
    this.addSender(link, key);
    handshake.write(encodeConnectionAck());
    handshake.handOver(link.peer, ignore);
  }

  onWireup(source: AddressLink, message: WireupMessage, lane: Lane): void {
    const named = this.linkOf(this.here.context.peers.get(message.destinationId));
    switch (message.type) {
      case WireupType.Request:
      case WireupType.Reply:
      case WireupType.ReplyReconfigured:
        if (message.sourceId === 0) throw malformed("a wireup message from no endpoint");
        this.onIdentity(source, named, message, lane);
        break;
      case WireupType.EndpointCheck:
        if (!named) this.reportRemoved(message);
        break;
      case WireupType.EndpointRemoved:
        named?.peer.end(named.peer.lost(undefined));
        break;
    }
  }

  onRelease(link: AddressLink, lanesToKeep: readonly Lane[]): void {
    const [name = ""] = link.senders;
    for (const lane of this.here.closed ? [] : lanesToKeep) {
      const heir = this.create(name);
      for (const key of link.senders) this.addSender(heir, key);
      heir.peer.ams = link.peer.ams; // Later active messages must not overtake those that wait.
      moveLane(lane, link, heir);
    }
    for (const key of link.senders) {
      const links = this.bySender.get(key);
      if (links?.delete(link) && links.size === 0) this.bySender.delete(key);
    }
  }

  private onIdentity(
    source: AddressLink,
    named: AddressLink | undefined,
    message: WireupMessage,
    lane: Lane,
  ): void {
    const { here } = this;
    const { type, destinationId, address, serial } = message;
    const opening = type === WireupType.Request && destinationId === 0;
    const known = opening ? this.partnerFor(message) : named;
    if (!known && !opening) return;
    const link = known ?? (source.peer.anonymous ? source : this.create(""));
    this.bind(lane, source, link);
    try {
      if (!known) this.identify(link, address, serial);
      if (type === WireupType.Request) link.onRequest(message);
      else link.onReply(message);
      if (known) return;
      link.dial(here.select(address));
      here.events.onInbound(link.peer);
    } catch (error) {
      link.peer.fail(error);
    }
  }

  private partnerFor({ address, serial }: WireupMessage): AddressLink | undefined {
    const link = this.linkOf(this.here.pairings.findEvenIfClosing(address.uuid ?? 0n, serial));
    return link?.canPair ? link : undefined;
  }

  /** The lane belongs to `link` from now on. */
  private bind(lane: Lane, source: AddressLink, link: AddressLink): void {
    link.wiredLane = lane;
    if (link === source || lane === source.peer.lane || lane === source.wiredLane) return;
    moveLane(lane, source, link);
    const { peer } = source;
    if (!peer.anonymous || source.hasInbound) return;
    // Fragments still to come on the lane complete the messages that began under its old owner.
    if (peer.pending.empty) peer.end();
    else void link.peer.closed.promise.then(() => peer.end(peer.lost(undefined)));
  }

  /** Native's keepalive asks after an endpoint of ours that has gone. */
  private reportRemoved(message: WireupMessage): void {
    const link = this.create("");
    const { peer } = link;
    peer.errorMode = "peer";
    peer.remoteId = message.sourceId;
    peer.outbox.unflushed = true;
    link.send(WireupType.EndpointRemoved);
    closeGracefully(peer, { refusal: peer.closedHere(), awaitMatches: true }).catch(ignore);
    link.dial(this.here.select(message.address));
  }

  private create(sender: string): AddressLink {
    const peer = new Peer(
      this.here.context,
      `native peer ${sender}`,
      "none",
      (created) => new AddressLink(created, this),
    );
    peer.anonymous = true;
    return peer.link;
  }

  private identify(link: AddressLink, address: PackedAddress, serial: number): void {
    link.peer.putsOnRequest = putsOnRequest(address);
    const { peer } = link;
    const keys = senderKeys(address);
    const uuid = address.uuid ?? 0n;
    peer.anonymous = false;
    peer.name = `native peer ${keys[0] ?? hex(uuid)}`;
    link.serial = serial;
    for (const key of keys) this.addSender(link, key);
    this.here.pairings.add(uuid, serial, peer);
  }

  private addSender(link: AddressLink, key: string): void {
    link.senders.add(key);
    this.bySender.set(key, (this.bySender.get(key) ?? new Set()).add(link));
  }

  private linksFrom(key: string): AddressLink[] {
    return [...(this.bySender.get(key) ?? [])];
  }

  private linkOf(peer: Peer | undefined): AddressLink | undefined {
    return peer?.link instanceof AddressLink ? peer.link : undefined;
  }
}

function senderKeys(address: PackedAddress): string[] {
  return tcpAddresses(address).map(formatSocketAddress);
}

function moveLane(lane: Lane, from: AddressLink, to: AddressLink): void {
  from.peer.lanes.delete(lane);
  to.peer.lanes.add(lane);
  lane.owner = to.peer;
  lane.setPaused(to.peer.inflow.paused);
}
