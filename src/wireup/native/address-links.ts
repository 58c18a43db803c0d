import { ignore, malformed } from "../../base/errors.js";
import { formatSocketAddress, type SocketAddress } from "../../base/ip.js";
import { hex } from "../../base/text.js";
import type { Peer } from "../../protocols/peer/peer.js";
import type { ErrorMode } from "../../protocols/peer/settings.js";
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
  /** Links by their peers' data ports, by which the lanes that those dial are recognised. */
  private readonly bySender = new Map<string, Set<AddressLink>>();
  private readonly senders = new Map<AddressLink, Set<string>>();

  constructor(readonly here: LocalWorker) {}

  /** Whether we have an endpoint to the worker with this data port. */
  expects(sender: SocketAddress): boolean {
    return this.linksFrom(formatSocketAddress(sender)).some(({ anonymous }) => !anonymous);
  }

  connect(
    address: PackedAddress,
    selection: Selection,
    serial: number,
    errorMode: ErrorMode,
  ): Peer {
    const waiting = senderKeys(address)
      .flatMap((key) => this.linksFrom(key))
      .find(({ anonymous, peer }) => anonymous && !peer.lifecycle.refusal);
    const link = waiting ?? this.create("");
    this.identify(link, address, serial, errorMode);
    link.dial(selection);
    return link.peer;
  }

  acceptLane(handshake: Handshake, sender: SocketAddress): void {
    const key = formatSocketAddress(sender);
    const known = this.linksFrom(key).find(
      (link) => !link.anonymous && !link.peer.lifecycle.refusal && !link.hasInbound,
    );
    const link = known ?? this.create(key);
    this.addSender(link, key);
    handshake.write(encodeConnectionAck());
    handshake.handOver(link.peer, ignore);
  }

  onWireup(source: AddressLink, message: WireupMessage, lane: Lane): void {
    const named = this.linkOf(this.here.peers.find(message.destinationId));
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
        named?.peer.lifecycle.raise("laneEnd");
        break;
    }
  }

  onRelease(link: AddressLink, lanesToKeep: readonly Lane[]): void {
    const senders = this.senders.get(link) ?? new Set();
    const [name = ""] = senders;
    this.senders.delete(link);
    for (const lane of this.here.closed ? [] : lanesToKeep) {
      const successor = this.create(name, link.peer);
      for (const key of senders) this.addSender(successor, key);
      link.peer.giveLane(lane, successor.peer);
    }
    for (const key of senders) {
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
    const refusal = known || source.anonymous || here.closed ? undefined : here.refusal();
    if (refusal) throw refusal;
    const link = known ?? (source.anonymous ? source : this.create(""));
    this.bind(lane, source, link);
    try {
      if (!known) this.identify(link, address, serial, message.errorMode);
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
    link.noteWiredLane(lane);
    if (link === source || source.needs(lane)) return;
    const { peer } = source;
    peer.giveLane(lane, link.peer);
    if (!source.anonymous || source.hasInbound) return;
    // Fragments still to come on the lane complete the messages that began under its old owner.
    if (peer.ledger.isEmpty) peer.lifecycle.raise("parted");
    else void link.peer.lifecycle.closed.then(() => peer.lifecycle.raise("laneEnd"));
  }

  /** Native's keepalive asks after an endpoint of ours that has gone. */
  private reportRemoved(message: WireupMessage): void {
    const link = this.create("");
    const { lifecycle } = link.peer;
    link.peer.learn({ errorMode: "peer", remoteId: message.sourceId });
    link.send(WireupType.EndpointRemoved);
    lifecycle.ready.then(() => lifecycle.close()).catch(ignore);
    link.dial(this.here.select(message.address));
  }

  private create(sender: string, predecessor?: Peer): AddressLink {
    return this.here.peers.add(
      { kind: "anonymous", name: `native peer ${sender}`, errorMode: "none" },
      (peer) => new AddressLink(peer, this),
      { predecessor },
    );
  }

  private identify(
    link: AddressLink,
    address: PackedAddress,
    serial: number,
    errorMode: ErrorMode,
  ): void {
    const keys = senderKeys(address);
    const uuid = address.uuid ?? 0n;
    const name = `native peer ${keys[0] ?? hex(uuid)}`;
    link.identify(serial, { name, errorMode, putsOnRequest: putsOnRequest(address) });
    for (const key of keys) this.addSender(link, key);
    this.here.pairings.add(uuid, serial, link.peer);
  }

  private addSender(link: AddressLink, key: string): void {
    this.senders.set(link, (this.senders.get(link) ?? new Set()).add(key));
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
