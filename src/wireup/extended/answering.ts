import { ignore, statusOf, UcxError } from "../../base/errors.js";
import { formatSocketAddress, type SocketAddress } from "../../base/ip.js";
import { Deferred } from "../../base/operation.js";
import type { Reader } from "../../base/reader.js";
import { randomId } from "../../base/scheduler.js";
import { hex } from "../../base/text.js";
import type { Peer } from "../../protocols/peer/peer.js";
import { isSameSecret, ownEntries } from "../address/own-entries.js";
import type { Attempt } from "../attempts.js";
import type { Handshake } from "../handshake.js";
import type { IncomingRequest } from "../incoming-request.js";
import { selectShortcuts, type Selection, type ShortcutCandidate } from "../selection.js";
import { isUnsupported, type LocalWorker } from "../local-worker.js";
import { ExtendedLink } from "./extended-link.js";
import { encodeAnswer, encodeRefusal, readHello, type Hello } from "./greeting.js";

function refuse(handshake: Handshake, status: number, text: string): void {
  handshake.write(encodeRefusal(status, text));
  handshake.close();
}

function chosenByPeer(handshake: Handshake): string[] {
  return [`${handshake.pipe.transport}: the best lane that the peer found to this worker`];
}

/** Reads the greeting of `client`. One of another version is refused by name, on both sides. */
export function takeHello(
  here: LocalWorker,
  handshake: Handshake,
  { id, frame }: { readonly id: number; readonly frame: Reader },
  client: string,
): Hello {
  try {
    return readHello(id, frame);
  } catch (error) {
    if (isUnsupported(error)) {
      refuse(handshake, error.status, error.message);
      here.warnOfMisfit(client, error);
    }
    throw error;
  }
}

/** Whether the sender has a redirect's ticket, or this worker's address. */
export function isInvited(here: LocalWorker, { ticket, secret, targetUuid }: Hello): boolean {
  if (ticket !== 0) return here.expected.has(ticket);
  return isSameSecret(here.secret, secret) && targetUuid === here.uuid;
}

/** Answers a greeting at a data port or an in-process transport. */
export function answerGreeting(here: LocalWorker, handshake: Handshake, hello: Hello): void {
  const expectant = here.expected.get(hello.ticket);
  if (expectant) {
    expectant(handshake);
    return;
  }
  if (!isInvited(here, hello)) {
    // One answer for every cause, so that a stranger learns nothing from it.
    const text = "the worker with that address has gone, or the address's secret is wrong";
    refuse(handshake, statusOf("UCS_ERR_UNREACHABLE"), text);
    return;
  }
  const uuid = hello.address.uuid ?? 0n;
  const paired = here.pairings.find(uuid, hello.serial)?.link;
  const refusal = here.refusal();
  if (paired instanceof ExtendedLink) answerPaired(here, paired, handshake, hello);
  else if (refusal) refuse(handshake, refusal.status, refusal.message);
  else {
    const link = ExtendedLink.create(here.peers, hex(uuid), hello.errorMode, { byAddress: true });
    link.agree(hello.terms);
    here.pairings.add(uuid, hello.serial, link.peer);
    link.welcome(handshake, chosenByPeer(handshake), () => here.events.onInbound(link.peer));
  }
}

/** Both sides have dialled. The lane from the lower uuid is kept. */
function answerPaired(
  here: LocalWorker,
  link: ExtendedLink,
  handshake: Handshake,
  hello: Hello,
): void {
  const { peer } = link;
  if (peer.laneChoice || (hello.address.uuid ?? 0n) > here.uuid) {
    handshake.write(encodeAnswer({ type: "crossed" }));
    handshake.close();
    return;
  }
  link.agree(hello.terms);
  link.welcome(handshake, chosenByPeer(handshake));
  if (!peer.profile.isSelf)
    link.attempt.abort(new UcxError("UCS_ERR_CANCELED", "the peer's lane is used instead"));
}

/** A ucxjs client at a listener. */
export function extendedRequest(
  handshake: Handshake,
  hello: Hello,
  clientAddress: SocketAddress,
  allow: { readonly shortcuts: boolean },
): IncomingRequest {
  return {
    handshake,
    clientAddress,
    clientId: hello.address.clientId,
    errorMode: hello.errorMode,
    accept(here) {
      const others = here.shortcuts.filter(({ name }) => name !== handshake.pipe.transport);
      const faster = selectShortcuts(allow.shortcuts ? others : [], hello.address);
      return acceptClient(here, handshake, hello, formatSocketAddress(clientAddress), faster);
    },
    reject: (reason, passing) =>
      refuse(handshake, statusOf(passing ? "UCS_ERR_BUSY" : "UCS_ERR_REJECTED"), reason),
  };
}

function acceptClient(
  here: LocalWorker,
  handshake: Handshake,
  hello: Hello,
  where: string,
  faster: Selection<ShortcutCandidate>,
): Peer {
  const link = ExtendedLink.create(here.peers, where, hello.errorMode);
  link.agree(hello.terms);
  const reasons = [
    ...faster.reasons,
    `${handshake.pipe.transport}: the connection to the listener`,
  ];
  if (faster.candidates.length === 0) {
    link.welcome(handshake, reasons);
    return link.peer;
  }
  const work = async (attempt: Attempt): Promise<void> => {
    link.welcome(await redirect(here, handshake, faster, attempt), reasons);
  };
  link.attempt.peer = link.peer.name;
  here.outgoing
    .run(work, undefined, link.attempt)
    .catch((error: unknown) => link.peer.fail(error))
    .finally(() => handshake.close())
    .catch(ignore);
  return link.peer;
}

/**
 * Moves a client to a faster lane, and gives the pipe on which it has come back: the new one,
 * or the first if it could not. Neither side sends before that, so nothing can be lost or reordered.
 */
async function redirect(
  here: LocalWorker,
  first: Handshake,
  faster: Selection<ShortcutCandidate>,
  attempt: Attempt,
): Promise<Handshake> {
  const shortcuts = faster.candidates.map(({ shortcut }) => shortcut);
  await Promise.allSettled(
    shortcuts.map((shortcut) => shortcut.listen(here.events.onShortcutPipe)),
  );
  const ticket = randomId(here.random);
  const back = new Deferred<Handshake>();
  here.expected.set(ticket, back.resolve);
  attempt.stage = "waiting for the client to move to a faster lane";
  first.write(
    encodeAnswer({
      type: "redirect",
      ticket,
      address: { uuid: here.uuid, entries: ownEntries(shortcuts) },
    }),
  );
  first.readFrame(attempt.signal).then(() => back.resolve(first), back.reject);
  try {
    return await back.promise;
  } finally {
    here.expected.delete(ticket);
  }
}
