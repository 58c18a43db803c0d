import { EMPTY } from "../../base/bytes.js";
import { malformed, UcxError } from "../../base/errors.js";
import { compareSocketAddresses, formatSocketAddress } from "../../base/ip.js";
import { abortable, Deferred } from "../../base/operation.js";
import type { Reader } from "../../base/reader.js";
import { randomId } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import { FrameId, frameName } from "../../protocols/wire/frame-ids.js";
import type { Link } from "../../protocols/peer/link.js";
import type { Peer } from "../../protocols/peer/peer.js";
import type { ErrorMode } from "../../protocols/peer/settings.js";
import type { Lane } from "../../transports/lane.js";
import type { SocketPipe } from "../../transports/transport.js";
import { tcpEntry } from "../address/tcp-entry.js";
import { Attempt } from "../attempts.js";
import { canonicalHost, type Lease } from "../data-ports.js";
import { guarded, Handshake } from "../handshake.js";
import type { LocalWorker } from "../local-worker.js";
import { encodeConnectionRequest } from "./connection-packet.js";
import { afterAnswersAreRead, confirmDeparture } from "./departure.js";
import {
  encodeListenerMessage,
  encodeOffer,
  offerEntry,
  readListenerMessage,
  type Offer,
} from "./listener-message.js";
import {
  checkErrorMode,
  NO_SERIAL,
  readWireupMessage,
  sendWireupMessage,
  WireupType,
} from "./wireup-message.js";

const REASONS = ["tcp: the listener's network, in UCX's own handshake"];

/** The uuids of this thread's workers, by the keys of their offers. An offer itself names no worker. */
const offerers = new Map<U64, bigint>();

/** Our half of a listener connection in native's manner: a data port, and a key for the lane to it. */
export class LaneOffer {
  readonly key: number;
  private readonly inbound = new Deferred<Handshake>();
  private arrived: Handshake | undefined = undefined;

  /** The peer's dial can overtake its answer, so the lane is expected from the start. */
  constructor(
    private readonly here: LocalWorker,
    readonly lease: Lease,
  ) {
    // Even, where native's keys are odd.
    this.key = randomId(here.random) * 2;
    offerers.set(this.key, here.uuid);
    here.expected.set(this.key, (handshake) => {
      here.expected.delete(this.key);
      this.inbound.resolve((this.arrived = handshake));
    });
  }

  toOffer(fields: Omit<Offer, "port" | "laneKey">): Offer {
    return { ...fields, port: this.lease.address.port, laneKey: this.key };
  }

  /** The uuid of the peer's worker, if that is on this thread. */
  workerBehind({ laneKey }: Offer): bigint | undefined {
    // A native listener that dials the lane answers with our own key.
    return laneKey === this.key ? undefined : offerers.get(laneKey);
  }

  /** Of the two data ports the lower one dials, whether it is the client's or the server's. */
  async open(peerHost: string, theirs: Offer, attempt: Attempt): Promise<Handshake> {
    const ours = this.lease.address;
    const remote = { host: canonicalHost(peerHost), port: theirs.port };
    const order = compareSocketAddresses({ ...ours, host: canonicalHost(ours.host) }, remote);
    // A worker that connects to its own listener has one port for both ends, but two keys.
    if (order === 0 ? this.key > theirs.laneKey : order > 0) {
      attempt.stage = `waiting for the peer to reach our data port ${formatSocketAddress(ours)}`;
      return abortable(this.inbound.promise, attempt.signal);
    }
    attempt.stage = `connecting to the peer's data port ${formatSocketAddress(remote)}`;
    try {
      const lane = new Handshake(await this.here.requireNetwork().connect(remote, attempt.signal));
      lane.write(encodeConnectionRequest({ toEndpoint: true, key: theirs.laneKey, sender: ours }));
      return lane;
    } catch (error) {
      attempt.signal.throwIfAborted();
      const message = `a native peer needs its data port reached too: ${(error as Error).message}`;
      throw new UcxError("UCS_ERR_UNREACHABLE", message, { cause: error });
    }
  }

  release(): void {
    offerers.delete(this.key);
    this.here.expected.delete(this.key);
    this.arrived?.close();
    this.lease.release();
  }
}

/**
 * A listener connection with a native peer: the socket to the listener, whose end of file is the
 * disconnect, and one lane. Native would go on to select lanes again over all its devices. A
 * wireup reply in place of that keeps the first lane, which is known to work.
 */
export class ListenerLink implements Link {
  #attempt = new Attempt();
  private laneOffer: LaneOffer | undefined = undefined;
  private ours: Offer | undefined = undefined;
  private isClient = false;
  /** Frames of the transport's own, which show nothing of the peer's endpoint. */
  private openingFrames = 0;

  static create(
    here: LocalWorker,
    control: Handshake<SocketPipe>,
    where: string,
    errorMode: ErrorMode,
    id?: number,
  ): ListenerLink {
    return here.peers.add(
      { kind: "listener", name: `native peer ${where}`, errorMode },
      (peer) => new ListenerLink(peer, here, control),
      { id },
    );
  }

  private constructor(
    readonly peer: Peer,
    private readonly here: LocalWorker,
    private readonly control: Handshake<SocketPipe>,
  ) {}

  get attempt(): Attempt {
    return this.#attempt;
  }

  /** As the client, once the server has accepted. */
  async join(laneOffer: LaneOffer, ours: Offer, theirs: Offer, attempt: Attempt): Promise<void> {
    this.#attempt = attempt;
    this.isClient = true;
    const lane = await this.openLane(laneOffer, ours, theirs);
    this.control.write(encodeListenerMessage({ status: 0, data: EMPTY }));
    lane.handOver(this.peer, (opened) => this.start(opened));
  }

  /** As the server. A failure ends the peer. */
  accept(theirs: Offer): void {
    const { peer, here, control } = this;
    this.attempt.peer = peer.name;
    const work = async ({ signal }: Attempt): Promise<void> => {
      const laneOffer = new LaneOffer(here, await here.leasePort(control.pipe.local.host));
      const ours = laneOffer.toOffer({ ...theirs, endpointId: peer.id, clientId: undefined });
      control.write(encodeListenerMessage({ status: 0, data: encodeOffer(ours) }));
      const lane = await this.openLane(laneOffer, ours, theirs);
      this.attempt.stage = "waiting for the client to confirm the connection";
      await guarded(lane, () => readListenerMessage(control, signal));
      lane.handOver(peer, (opened) => {
        this.send(opened, WireupType.Reply);
        this.start(opened);
      });
    };
    here.outgoing.run(work, undefined, this.attempt).catch((error: unknown) => peer.fail(error));
  }

  onFrame(id: number, frame: Reader, lane: Lane): void {
    if (id === FrameId.Connection) {
      this.openingFrames++;
      return;
    }
    if (id !== FrameId.Wireup) throw malformed(`an unexpected ${frameName(id)} frame`);
    const { type, errorMode } = readWireupMessage(frame);
    if (type === WireupType.EndpointRemoved) this.peer.lifecycle.raise("laneEnd");
    else if (type === WireupType.PreRequest || type === WireupType.Request) {
      checkErrorMode(this.peer.profile.errorMode, errorMode);
      this.send(lane, WireupType.Reply);
    } else if (type === WireupType.Reply || type === WireupType.ReplyReconfigured)
      this.send(lane, WireupType.Ack);
  }

  onLaneEnd(lane: Lane, error: Error | undefined): void {
    const { peer } = this;
    if (this.isClient && lane.framesReceived <= this.openingFrames && !peer.lifecycle.hasLeft) {
      const message = `the listener's side ended the connection without a word${this.doubt()}`;
      peer.fail(new UcxError("UCS_ERR_CONNECTION_RESET", message, { cause: error }));
    } else peer.lifecycle.raise("laneEnd", error);
  }

  requestRemoteId(): void {
    // It came with the offer.
  }

  /** The lane stays up until the peer drops it, since its own close may still flush. */
  takeLeave(lane: Lane): void {
    afterAnswersAreRead(this.peer, lane, () => this.control.pipe.shutdown());
  }

  release(): void {
    this.attempt.abort(this.peer.lifecycle.refusal);
    this.laneOffer?.release();
    this.control.close();
  }

  private async openLane(laneOffer: LaneOffer, ours: Offer, theirs: Offer): Promise<Handshake> {
    const { peer, control, attempt } = this;
    this.laneOffer = laneOffer;
    this.ours = ours;
    peer.learn({ remoteId: theirs.endpointId, uuid: laneOffer.workerBehind(theirs) });
    if (peer.ended) laneOffer.release();
    const opening = laneOffer.open(control.pipe.remote.host, theirs, attempt);
    control.onGone = () => {
      const message = `the peer gave up while we were ${attempt.stage}${this.doubt()}`;
      attempt.abort(new UcxError("UCS_ERR_UNREACHABLE", message));
    };
    if (control.ended) control.onGone();
    return opening;
  }

  /** A native listener answers in the client's error mode, and only then compares it with its own. */
  private doubt(): string {
    if (!this.isClient) return "";
    return `; native UCX does that if it does not take errorMode "${this.peer.profile.errorMode}"`;
  }

  private start(lane: Lane): void {
    const { peer, control } = this;
    peer.wire(lane, REASONS);
    control.onGone = () => confirmDeparture(peer);
    if (control.ended) control.onGone();
  }

  private send(lane: Lane, type: number): void {
    const { peer, here, ours, laneOffer } = this;
    if (!ours || !laneOffer) return;
    const { device } = tcpEntry(laneOffer.lease.address, here.requireNetwork().identity);
    const entries = type === WireupType.Reply ? [offerEntry(ours, device)] : [];
    const { errorMode, remoteId: destinationId } = peer.profile;
    sendWireupMessage(lane, {
      type,
      errorMode,
      serial: NO_SERIAL,
      sourceId: peer.id,
      destinationId,
      address: { uuid: here.uuid, entries },
    });
  }
}
