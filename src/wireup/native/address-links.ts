import { ignore, malformed, UcxError } from "../../base/errors.js";
import { formatSocketAddress, type SocketAddress } from "../../base/ip.js";
import { randomId } from "../../base/scheduler.js";
import { hex } from "../../base/text.js";
import type { Peer } from "../../protocols/peer/peer.js";
import type { ErrorMode } from "../../protocols/peer/settings.js";
import type { Lane } from "../../transports/lane.js";
import type { SocketPipe } from "../../transports/transport.js";
import type { WorkerAddress } from "../address/decode-address.js";
import type { PackedAddress } from "../address/packed-address.js";
import { putsOnRequest, tcpAddresses } from "../address/tcp-entry.js";
import { FewWarnings } from "../few-warnings.js";
import type { Handshake } from "../handshake.js";
import type { Selection } from "../selection.js";
import type { LocalWorker } from "../local-worker.js";
import { AddressLink, type AddressLinkHost } from "./address-link.js";
import { encodeConnectionAck } from "./connection-packet.js";
import { DialledWorker } from "./dialled-worker.js";
import { WireupType, type WireupMessage } from "./wireup-message.js";

const ADMIT_NATIVE = "getAddress({ native: true })";

/**
 * All of a worker's native peers by address. A lane that native dials says only which data port it
 * comes from, so it joins an endpoint to that port if there is one, and is anonymous until then.
 */
export class AddressLinks implements AddressLinkHost {
  /** Links by their peers' data ports, by which the lanes that those dial are recognised. */
  private readonly bySender = new Map<string, Set<AddressLink>>();
  private readonly senders = new Map<AddressLink, Set<string>>();
  /** The links that stem from a dial of the program's. Unless native is admitted, that is all of them. */
  private readonly dialled = new WeakMap<AddressLink, DialledWorker | undefined>();
  private readonly strangers: FewWarnings;

  constructor(readonly here: LocalWorker) {
    this.strangers = new FewWarnings(here.peers.reporter);
  }

  connect(
    address: WorkerAddress,
    selection: Selection,
    serial: number,
    errorMode: ErrorMode,
  ): Peer {
    const waiting = senderKeys(address)
      .flatMap((key) => this.linksFrom(key))
      .find(({ anonymous, peer }) => anonymous && !peer.lifecycle.refusal);
    const link = waiting ?? this.create("");
    this.identify(link, address, serial, errorMode);
    this.dialled.set(link, new DialledWorker(address.uuid, selection));
    link.dial(selection);
    return link.peer;
  }

  /** A lane that says it comes from the worker with the data port `sender`. */
  onLane(handshake: Handshake<SocketPipe>, sender: SocketAddress): void {
    const { here } = this;
    const key = formatSocketAddress(sender);
    const source = handshake.pipe.remote.host;
    const endpoints = this.linksFrom(key).filter(({ anonymous }) => !anonymous);
    const devices = endpoints.length > 0 ? here.requireNetwork().devices() : [];
    const candidates = here.admitsNative
      ? endpoints
      : endpoints.filter((link) => this.dialled.get(link)?.isAt(source, devices));
    const [first] = candidates;
    if (!first && (!here.admitsNative || here.refusal())) {
      handshake.close();
      if (!here.admitsNative && !here.closed) this.warnOfStranger(source, key);
      return;
    }
    const known = candidates.find((link) => !link.peer.lifecycle.refusal && !link.hasInbound);
    const link = known ?? this.create(key, first);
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
        if (!named) this.reportRemoved(source, message);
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
      const successor = this.create(name, link, link.peer);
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
    const selection = known ? undefined : this.wayBack(source, address);
    const link = known ?? (source.anonymous ? source : this.create("", source));
    this.bind(lane, source, link);
    try {
      if (!known) this.identify(link, address, serial, message.errorMode);
      if (type === WireupType.Request) link.onRequest(message);
      else link.onReply(message);
      if (!selection) return;
      link.dial(selection);
      here.events.onInbound(link.peer);
    } catch (error) {
      link.peer.fail(error);
    }
  }

  private warnOfStranger(host: string, dataPort: string): void {
    const who = `a native peer at ${host} (data port ${dataPort})`;
    const message = `${who} is turned away; to admit native UCX by address, call ${ADMIT_NATIVE}`;
    this.strangers.warn(host, new UcxError("UCS_ERR_REJECTED", message));
  }

  /** Where we may dial for a wireup message that has come from `source`, and names `address`. */
  private wayBack(source: AddressLink, address: PackedAddress): Selection {
    const selection = this.here.select(address);
    if (this.here.admitsNative) return selection;
    const dialled = this.dialled.get(source);
    if (dialled?.owns(address)) return dialled.confine(selection);
    const message = `a wireup message names a worker that was not dialled, which needs ${ADMIT_NATIVE}`;
    throw new UcxError("UCS_ERR_REJECTED", message);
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
  private reportRemoved(source: AddressLink, message: WireupMessage): void {
    const selection = this.wayBack(source, message.address);
    const link = this.create("", source);
    const { lifecycle } = link.peer;
    link.peer.learn({ errorMode: "peer", remoteId: message.sourceId });
    link.send(WireupType.EndpointRemoved);
    lifecycle.ready.then(() => lifecycle.close()).catch(ignore);
    link.dial(selection);
  }

  /** `relative` is another link to the same worker. */
  private create(sender: string, relative?: AddressLink, predecessor?: Peer): AddressLink {
    const link = this.here.peers.add(
      { kind: "anonymous", name: `native peer ${sender}`, errorMode: "none" },
      (peer) => new AddressLink(peer, this),
      { id: this.newId(), predecessor },
    );
    this.dialled.set(link, relative && this.dialled.get(relative));
    return link;
  }

  /**
   * A frame on any native lane may name any of these endpoints, so their ids cannot be guessed. They
   * are odd, as native wants.
   */
  private newId(): number {
    const random = randomId(this.here.random);
    let id = random - (random % 2) + 1;
    while (this.here.peers.find(id)) id += 2;
    return id;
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
