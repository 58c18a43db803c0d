import { EMPTY } from "../../base/bytes.js";
import { malformed } from "../../base/errors.js";
import { formatSocketAddress } from "../../base/ip.js";
import { abortable, Deferred } from "../../base/operation.js";
import { hex } from "../../base/text.js";
import type { Peer } from "../../protocols/peer/peer.js";
import type { ErrorMode } from "../../protocols/peer/settings.js";
import { FrameId } from "../../protocols/wire/frame-ids.js";
import type { WorkerAddress } from "../address/decode-address.js";
import { ownEntries, secretOf } from "../address/own-entries.js";
import type { Attempt } from "../attempts.js";
import { guarded, Handshake } from "../handshake.js";
import { encodeMagic } from "../native/connection-packet.js";
import { NO_SERIAL } from "../native/wireup-message.js";
import { selectShortcuts, type Candidate, type Selection } from "../selection.js";
import { firstThatWorks, isUnsupported, type LocalWorker } from "../local-worker.js";
import { ExtendedLink } from "./extended-link.js";
import {
  encodeFault,
  encodeHello,
  readAnswer,
  termsOf,
  type Answer,
  type Hello,
} from "./greeting.js";
import { readAfterMemory } from "./memory.js";

/** How long to wait for the lane that a peer says it is dialling, before we ask again. */
const CROSSING_MS = 250;

export interface ClientOptions {
  readonly errorMode: ErrorMode;
  readonly clientId: bigint | undefined;
}

interface Greeted {
  readonly handshake: Handshake;
  readonly answer: Answer;
}

function helloFrom(here: LocalWorker, { errorMode, clientId }: ClientOptions): Hello {
  const address = { uuid: here.uuid, clientId, entries: ownEntries(here.shortcuts) };
  return {
    errorMode,
    targetUuid: 0n,
    serial: NO_SERIAL,
    secret: EMPTY,
    ticket: 0,
    terms: termsOf(here.peers),
    address,
  };
}

function greet(
  here: LocalWorker,
  handshake: Handshake,
  hello: Hello,
  signal: AbortSignal,
): Promise<Greeted> {
  handshake.write(encodeHello(hello));
  return guarded(handshake, async () => {
    const { id, frame } = await readAfterMemory(here, handshake, signal);
    try {
      return { handshake, answer: readAnswer(id, frame) };
    } catch (error) {
      // Another version that has accepted us is told why we leave.
      if (isUnsupported(error) && id !== FrameId.Refusal) {
        // After a redirect, the first frame only says that we stay on this pipe.
        if (id === FrameId.Redirect) handshake.write(encodeFault(error));
        handshake.write(encodeFault(error));
      }
      throw error;
    }
  });
}

async function greetOn(
  here: LocalWorker,
  candidate: Candidate,
  hello: Hello,
  attempt: Attempt,
): Promise<Greeted> {
  const { signal } = attempt;
  if (candidate.kind === "shortcut") {
    attempt.stage = `waiting for the peer on the ${candidate.shortcut.name} lane`;
    return greet(
      here,
      new Handshake(await candidate.shortcut.connect(hello.targetUuid, signal)),
      hello,
      signal,
    );
  }
  attempt.stage = `waiting for the peer's data port ${formatSocketAddress(candidate.remote)}`;
  const handshake = new Handshake(await here.requireNetwork().connect(candidate.remote, signal));
  handshake.write(encodeMagic());
  return greet(here, handshake, hello, signal);
}

/** Connects to a ucxjs worker's address. The peer is usable at once; a failure ends it. */
export function dialAddress(
  here: LocalWorker,
  address: WorkerAddress,
  selection: Selection,
  serial: number,
  errorMode: ErrorMode,
): Peer {
  const { uuid } = address;
  const facts = { isSelf: uuid === here.uuid, byAddress: true };
  const link = ExtendedLink.create(here.peers, hex(uuid), errorMode, facts);
  const { peer, attempt } = link;
  attempt.peer = peer.name;
  const hello = {
    ...helloFrom(here, { errorMode, clientId: undefined }),
    targetUuid: uuid,
    secret: secretOf(address),
  };
  here.pairings.add(uuid, serial, peer);
  const work = async (): Promise<void> => {
    for (let asked = serial; ;) {
      const { handshake, answer } = await firstThatWorks(
        selection.candidates,
        attempt.signal,
        (candidate) => greetOn(here, candidate, { ...hello, serial: asked }, attempt),
      );
      if (answer.type === "welcome") {
        link.agree(answer.terms);
        link.start(handshake, selection.reasons);
        return;
      }
      handshake.close();
      if (answer.type === "redirect") throw malformed("a redirect from a worker's own address");
      // The peer's lane will not be given to an endpoint that is closing.
      if (asked !== NO_SERIAL && here.pairings.find(uuid, serial) !== peer) asked = NO_SERIAL;
      else await awaitCrossingLane(peer, attempt);
    }
  };
  here.outgoing.run(work, undefined, attempt).catch((error: unknown) => {
    if (!peer.laneChoice || peer.profile.isSelf) peer.fail(error);
  });
  return peer;
}

/** The peer's lane aborts the attempt. If this resolves, its dial may have been given up. */
function awaitCrossingLane(peer: Peer, attempt: Attempt): Promise<unknown> {
  const waited = new Deferred<undefined>();
  const cancel = peer.host.scheduler.after(CROSSING_MS, () => waited.resolve(undefined));
  attempt.stage = "waiting for the lane that the peer is dialling";
  return abortable(waited.promise, attempt.signal, cancel);
}

/** Asks a ucxjs listener to accept us, over a pipe that is open to it. */
export async function requestAcceptance(
  here: LocalWorker,
  first: Handshake,
  where: string,
  options: ClientOptions,
  attempt: Attempt,
): Promise<Peer> {
  const hello = helloFrom(here, options);
  attempt.stage = "waiting to be accepted";
  let { handshake, answer } = await greet(here, first, hello, attempt.signal);
  let reasons: readonly string[] = [
    `${first.pipe.transport}: the connection to the listener, and nothing faster reaches the peer`,
  ];
  if (answer.type === "redirect") {
    const selection = selectShortcuts(here.shortcuts, answer.address);
    const again = { ...hello, targetUuid: answer.address.uuid ?? 0n, ticket: answer.ticket };
    try {
      ({ handshake, answer } = await firstThatWorks(
        selection.candidates,
        attempt.signal,
        (candidate) => greetOn(here, candidate, again, attempt),
      ));
      reasons = [
        ...selection.reasons,
        `${first.pipe.transport}: slower, so used only to find the listener`,
      ];
      first.close();
    } catch {
      ({ answer } = await greet(here, first, again, attempt.signal));
    }
  }
  if (answer.type !== "welcome") {
    handshake.close();
    throw malformed(`a listener answered "${answer.type}"`);
  }
  const link = ExtendedLink.create(here.peers, where, options.errorMode);
  link.agree(answer.terms);
  link.start(handshake, reasons);
  return link.peer;
}
