import { malformed } from "../../base/errors.js";
import { formatSocketAddress } from "../../base/ip.js";
import { abortable } from "../../base/operation.js";
import { hex } from "../../base/text.js";
import type { Peer } from "../../protocols/peer/peer.js";
import type { ErrorMode } from "../../protocols/settings.js";
import type { WorkerAddress } from "../address/decode-address.js";
import { ownEntries } from "../address/own-entries.js";
import type { Attempt } from "../attempts.js";
import { guarded, Handshake } from "../handshake.js";
import { encodeMagic } from "../native/connection-packet.js";
import { NO_SERIAL } from "../native/wireup-message.js";
import type { Candidate, Selection } from "../selection.js";
import { firstThatWorks, type Station } from "../station.js";
import { ExtendedLink } from "./extended-link.js";
import { encodeHello, readAnswer, type Answer, type Hello } from "./greeting.js";

export interface ClientOptions {
  readonly errorMode: ErrorMode;
  readonly clientId: bigint | undefined;
}

interface Greeted {
  readonly handshake: Handshake;
  readonly answer: Answer;
}

function helloFrom(station: Station, { errorMode, clientId }: ClientOptions): Hello {
  const address = { uuid: station.uuid, clientId, entries: ownEntries(station.locals) };
  return {
    errorMode,
    targetUuid: 0n,
    serial: NO_SERIAL,
    ticket: 0,
    limits: station.context.settings.limits,
    address,
  };
}

function greet(handshake: Handshake, hello: Hello, signal: AbortSignal): Promise<Greeted> {
  handshake.write(encodeHello(hello));
  return guarded(handshake, async () => {
    const { id, frame } = await handshake.readFrame(signal);
    return { handshake, answer: readAnswer(id, frame) };
  });
}

async function greetOn(
  station: Station,
  candidate: Candidate,
  hello: Hello,
  attempt: Attempt,
): Promise<Greeted> {
  const { signal } = attempt;
  if (candidate.kind === "local") {
    attempt.stage = `waiting for the peer on the ${candidate.transport.name} lane`;
    return greet(
      new Handshake(await candidate.transport.connect(hello.targetUuid, signal)),
      hello,
      signal,
    );
  }
  attempt.stage = `waiting for the peer's data port ${formatSocketAddress(candidate.remote)}`;
  const handshake = new Handshake(await station.requireNetwork().connect(candidate.remote, signal));
  handshake.write(encodeMagic());
  return greet(handshake, hello, signal);
}

/** Connects to a ucxjs worker's address. The peer is usable at once; a failure ends it. */
export function dialAddress(
  station: Station,
  address: WorkerAddress,
  selection: Selection,
  serial: number,
  errorMode: ErrorMode,
): Peer {
  const link = ExtendedLink.create(station.context, `peer ${hex(address.uuid)}`, errorMode);
  const { peer, attempt } = link;
  const hello = {
    ...helloFrom(station, { errorMode, clientId: undefined }),
    targetUuid: address.uuid,
    serial,
  };
  peer.loopback = address.uuid === station.uuid;
  station.pairings.add(address.uuid, serial, peer);
  const work = async (): Promise<void> => {
    const { handshake, answer } = await firstThatWorks(
      selection.candidates,
      attempt.signal,
      (candidate) => greetOn(station, candidate, hello, attempt),
    );
    if (answer.type === "welcome") {
      link.start(handshake, answer.limits, selection.reasons);
      return;
    }
    handshake.close();
    if (answer.type === "redirect") throw malformed("a redirect from a worker's own address");
    attempt.stage = "waiting for the lane that the peer is dialling";
    await abortable(peer.ready.promise, attempt.signal);
  };
  station.outgoing.run(work, undefined, attempt).catch((error: unknown) => {
    if (!peer.route || peer.loopback) peer.fail(error);
  });
  return peer;
}

/** Asks a ucxjs listener to accept us, over a pipe that is open to it. */
export async function requestAcceptance(
  station: Station,
  first: Handshake,
  name: string,
  options: ClientOptions,
  attempt: Attempt,
): Promise<Peer> {
  const hello = helloFrom(station, options);
  attempt.stage = "waiting to be accepted";
  let { handshake, answer } = await greet(first, hello, attempt.signal);
  let reasons: readonly string[] = [
    `${first.pipe.transport}: the connection to the listener, and nothing faster reaches the peer`,
  ];
  if (answer.type === "redirect") {
    const selection = station.select(answer.address);
    const local = selection.candidates.filter(({ kind }) => kind === "local");
    const again = { ...hello, targetUuid: answer.address.uuid ?? 0n, ticket: answer.ticket };
    try {
      ({ handshake, answer } = await firstThatWorks(local, attempt.signal, (candidate) =>
        greetOn(station, candidate, again, attempt),
      ));
      reasons = [
        ...selection.reasons.filter((reason) => !reason.startsWith("tcp")),
        "tcp: slower, so used only to find the listener",
      ];
      first.close();
    } catch {
      ({ answer } = await greet(first, again, attempt.signal));
    }
  }
  if (answer.type !== "welcome") {
    handshake.close();
    throw malformed(`a listener answered "${answer.type}"`);
  }
  const link = ExtendedLink.create(station.context, name, options.errorMode);
  link.start(handshake, answer.limits, reasons);
  return link.peer;
}
