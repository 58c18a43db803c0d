import { EMPTY } from "../base/bytes.js";
import { codeOf, statusOf, UcxError } from "../base/errors.js";
import { formatSocketAddress, type SocketAddress } from "../base/ip.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { SocketPipe } from "../transports/transport.js";
import type { Attempt } from "./attempts.js";
import { extendedRequest, takeHello } from "./extended/answering.js";
import { requestAcceptance, type ClientOptions } from "./extended/dialing.js";
import { guarded, Handshake } from "./handshake.js";
import type { IncomingRequest } from "./incoming-request.js";
import { LaneOffer, ListenerLink } from "./native/listener-link.js";
import {
  decodeOffer,
  encodeListenerMessage,
  encodeOffer,
  isUnusable,
  readListenerMessage,
  type Offer,
} from "./native/listener-message.js";
import type { LocalWorker } from "./local-worker.js";

// Both ends of a connection to a listener's port. The client opens as native would, with a mark that
// only ucxjs sees; if the listener returns the mark, that one socket becomes the lane.

/** Lane 0 is the socket to the listener. */
const FIRST_DATA_LANE = 1;

export async function connectToListener(
  here: LocalWorker,
  address: SocketAddress,
  options: ClientOptions,
  attempt: Attempt,
): Promise<Peer> {
  const { signal } = attempt;
  const where = formatSocketAddress(address);
  const control = new Handshake(await here.requireNetwork().connect(address, signal));
  return guarded(control, async () => {
    const laneOffer = new LaneOffer(here, await here.leasePort(control.pipe.local.host));
    const endpointId = here.peers.nextEndpointId();
    const ours = laneOffer.toOffer({
      ...options,
      version: 1,
      endpointId,
      laneIndex: FIRST_DATA_LANE,
    });
    let theirs: Offer | undefined;
    try {
      theirs = await exchangeOffers(here, control, ours, attempt);
    } finally {
      if (!theirs) laneOffer.release();
    }
    if (!theirs) return requestAcceptance(here, control, where, options, attempt);
    const link = ListenerLink.create(here, control, where, options.errorMode, endpointId);
    try {
      await link.join(laneOffer, ours, theirs, attempt);
    } catch (error) {
      link.peer.fail(error);
      throw error;
    }
    return link.peer;
  });
}

/** The listener's offer, or undefined if it turns out to be ucxjs. */
async function exchangeOffers(
  here: LocalWorker,
  control: Handshake<SocketPipe>,
  ours: Offer,
  attempt: Attempt,
): Promise<Offer | undefined> {
  const mark = here.settings.extensions ? "offer" : undefined;
  control.write(encodeListenerMessage({ status: 0, mark, data: encodeOffer(ours) }));
  const dataPort = formatSocketAddress({ host: control.pipe.local.host, port: ours.port });
  // Native may dial that port first, and then answers only once it has got through.
  attempt.stage = `waiting to be accepted, or for a native listener to reach our data port ${dataPort}`;
  const answer = await readListenerMessage(control, attempt.signal).catch((error: unknown) => {
    if (attempt.signal.aborted || (error as UcxError).code !== "UCS_ERR_NOT_CONNECTED") throw error;
    const causes = `it is not UCX, has no tcp on this interface, has UCX_UNIFIED_MODE on, or does not take errorMode "${ours.errorMode}"`;
    throw new UcxError(
      "UCS_ERR_NOT_CONNECTED",
      `the listener closed the connection without an answer: perhaps ${causes}`,
    );
  });
  if (answer.status !== 0) {
    const doubt = `native UCX also does that when it cannot reach our data port ${dataPort}, because of a firewall or its UCX_NET_DEVICES`;
    throw new UcxError(codeOf(answer.status), `the peer refused the connection; ${doubt}`);
  }
  return answer.mark === "answer" ? undefined : decodeOffer(answer.data);
}

/** Reads a client's request at our listener. Throws if there is none to show the user. */
export async function readRequest(
  here: LocalWorker,
  control: Handshake<SocketPipe>,
  signal: AbortSignal,
): Promise<IncomingRequest> {
  const clientAddress = control.pipe.remote;
  const where = formatSocketAddress(clientAddress);
  const { mark, data } = await readListenerMessage(control, signal);
  if (mark === "offer" && here.settings.extensions) {
    control.write(encodeListenerMessage({ status: 0, mark: "answer", data: EMPTY }));
    const hello = takeHello(here, control, await control.readFrame(signal), `at ${where}`);
    return extendedRequest(control, hello, clientAddress, { shortcuts: true });
  }
  const reject = (): void => {
    control.write(encodeListenerMessage({ status: statusOf("UCS_ERR_REJECTED"), data: EMPTY }));
    control.close();
  };
  let offer: Offer;
  try {
    offer = decodeOffer(data);
  } catch (error) {
    if (isUnusable(error)) {
      here.warnOfMisfit(`at ${where}`, error);
      reject();
    }
    throw error;
  }
  return {
    handshake: control,
    clientAddress,
    clientId: offer.clientId,
    errorMode: offer.errorMode,
    accept(acceptor) {
      const link = ListenerLink.create(acceptor, control, where, offer.errorMode);
      link.accept(offer);
      return link.peer;
    },
    reject,
  };
}
