import { ignore, malformed, UcxError, withContext, workerClosed } from "../base/errors.js";
import { formatSocketAddress, type SocketAddress } from "../base/ip.js";
import { throwIfAborted } from "../base/signals.js";
import { escapeText } from "../base/text.js";
import { encode } from "../base/writer.js";
import { FrameId } from "../protocols/wire/frame-ids.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { ErrorMode } from "../protocols/peer/settings.js";
import type { Pipe } from "../transports/pipe.js";
import type { Server, Shortcut, SocketPipe, WebDial, WebSite } from "../transports/transport.js";
import { parseWorkerAddress } from "./address/decode-address.js";
import { ownEntries, protocolVersionOf } from "./address/own-entries.js";
import { WORKER_FORM, writeAddress } from "./address/packed-address.js";
import { workerEntries } from "./address/tcp-entry.js";
import { Attempt, type Attempts } from "./attempts.js";
import { advertisedDevices } from "./devices.js";
import { answerGreeting, extendedRequest, isInvited, takeHello } from "./extended/answering.js";
import { dialAddress, requestAcceptance, type ClientOptions } from "./extended/dialing.js";
import { inviteToMemory } from "./extended/memory.js";
import { guarded, Handshake } from "./handshake.js";
import type { IncomingRequest } from "./incoming-request.js";
import { connectToListener, readRequest } from "./listener-port.js";
import { AddressLinks } from "./native/address-links.js";
import { MAGIC, readConnectionRequest } from "./native/connection-packet.js";
import { LocalWorker, required, unreachable, type WireupSetup } from "./local-worker.js";

/** Every way in which a worker gains a peer. */
export class Wireup {
  readonly here: LocalWorker;
  private readonly nativeLinks: AddressLinks;
  private address: Promise<Uint8Array> | undefined = undefined;

  constructor(setup: WireupSetup, onInbound: (peer: Peer) => void) {
    this.here = new LocalWorker(setup, {
      onDataPipe: (pipe) =>
        admit(this.here.incoming, pipe, (handshake, signal) => this.onDataPort(handshake, signal)),
      onShortcutPipe: (pipe) =>
        admit(this.here.incoming, pipe, (handshake, signal) => this.onShortcut(handshake, signal)),
      onInbound,
    });
    this.nativeLinks = new AddressLinks(this.here);
  }

  /** The first call opens the data ports. */
  async getAddress(native = !this.here.settings.extensions): Promise<Uint8Array> {
    this.address ??= this.publish().catch((error: unknown) => {
      this.address = undefined;
      throw error;
    });
    const address = await this.address;
    if (native) this.here.admitsNative = true;
    return address.slice();
  }

  connectToAddress(bytes: unknown, errorMode: ErrorMode): Peer {
    const { here } = this;
    const address = parseWorkerAddress(bytes);
    const selection = here.select(address);
    if (selection.candidates.length === 0) throw unreachable(selection);
    const serial = here.pairings.takeSerial(address.uuid);
    const paired = here.pairings.find(address.uuid, serial);
    if (paired) return paired;
    return here.settings.extensions && protocolVersionOf(address) !== undefined
      ? dialAddress(here, address, selection, serial, errorMode)
      : this.nativeLinks.connect(address, selection, serial, errorMode);
  }

  connectToListener(
    address: SocketAddress,
    options: ClientOptions,
    signal: AbortSignal | undefined,
  ): Promise<Peer> {
    return this.connect(formatSocketAddress(address), signal, (attempt) =>
      connectToListener(this.here, address, options, attempt),
    );
  }

  connectToUrl(
    dial: WebDial,
    options: ClientOptions,
    signal: AbortSignal | undefined,
  ): Promise<Peer> {
    // Credentials and the query may be secret, and a name ends up in logs.
    const where = `${dial.url.origin}${dial.url.pathname}`;
    return this.connect(where, signal, async (attempt) => {
      const handshake = new Handshake(
        await required(this.here.web, "ws").connect(dial, attempt.signal),
      );
      return guarded(handshake, () =>
        requestAcceptance(this.here, handshake, where, options, attempt),
      );
    });
  }

  connectToPath(
    path: string,
    options: ClientOptions,
    signal: AbortSignal | undefined,
  ): Promise<Peer> {
    const where = escapeText(path);
    return this.connect(where, signal, async (attempt) => {
      const pipe = await required(this.here.local, "ipc").connect(path, attempt.signal);
      const handshake = new Handshake(pipe);
      return guarded(handshake, () =>
        requestAcceptance(this.here, handshake, where, options, attempt),
      );
    });
  }

  async listenOnPath(path: string, onRequest: (request: IncomingRequest) => void): Promise<Server> {
    const gate = this.here.createGate();
    let clients = 0;
    const onPipe = (pipe: Pipe): void =>
      admit(gate, pipe, async (handshake, signal) => {
        const first = await handshake.readFrame(signal);
        const hello = takeHello(this.here, handshake, first, `at ${escapeText(path)}`);
        await inviteToMemory(this.here, handshake, signal);
        // A client's socket has no address, so a number tells one from another.
        const client = { host: escapeText(path), port: ++clients };
        onRequest(extendedRequest(handshake, hello, client, { shortcuts: true }));
      });
    return withGate(await required(this.here.local, "ipc").listen(path, onPipe, true), gate);
  }

  async listen(
    address: SocketAddress,
    onRequest: (request: IncomingRequest) => void,
  ): Promise<Server> {
    const { here } = this;
    const gate = here.createGate();
    const onPipe = (pipe: SocketPipe): void =>
      admit(gate, pipe, async (handshake, signal) =>
        onRequest(await readRequest(here, handshake, signal)),
      );
    return withGate(await here.requireNetwork().listen(address, onPipe, address.port !== 0), gate);
  }

  async listenOnWeb(site: WebSite, onRequest: (request: IncomingRequest) => void): Promise<Server> {
    const gate = this.here.createGate();
    const server = await required(this.here.web, "ws").listen(site, (pipe, client, context) => {
      admit(gate, pipe, async (handshake, signal) => {
        const first = await handshake.readFrame(signal);
        const hello = takeHello(this.here, handshake, first, `at ${formatSocketAddress(client)}`);
        // Someone who dials a URL means that server, and no shortcut around it.
        const request = extendedRequest(handshake, hello, client, { shortcuts: false });
        onRequest({ ...request, context });
      });
    });
    return withGate(server, gate);
  }

  private async connect(
    where: string,
    signal: AbortSignal | undefined,
    work: (attempt: Attempt) => Promise<Peer>,
  ): Promise<Peer> {
    const { here } = this;
    const attempt = new Attempt();
    attempt.peer = `peer ${where}`;
    let peer: Peer;
    try {
      peer = await here.outgoing.run(work, signal, attempt);
    } catch (error) {
      throwIfAborted(signal);
      throw withContext(attempt.peer, error);
    }
    if (!here.closed) return peer;
    peer.lifecycle.raise("force");
    throw workerClosed();
  }

  private async publish(): Promise<Uint8Array> {
    const { here } = this;
    const { network, settings, uuid } = here;
    const devices = advertisedDevices(network?.devices() ?? [], settings.deviceFilter);
    const shortcuts = await this.openShortcuts(devices.length > 0);
    const opened = await Promise.allSettled(devices.map(({ host }) => here.leasePort(host)));
    const leases = opened.flatMap((result) => (result.status === "fulfilled" ? result.value : []));
    const failure = opened.find((result) => result.status === "rejected");
    if (failure) {
      for (const lease of leases) lease.release();
      throw failure.reason;
    }
    here.published = leases;
    const ports = leases.map(({ address }) => address);
    const tcp = network ? workerEntries(ports, ports.length, network.identity) : [];
    const entries = [...tcp, ...(settings.extensions ? ownEntries(shortcuts, here.secret) : [])];
    return encode((out) => writeAddress(out, { uuid, entries }, WORKER_FORM));
  }

  /** Those that can listen. If tcp `remains`, one that cannot is only worth a warning. */
  private async openShortcuts(remains: boolean): Promise<Shortcut[]> {
    const { shortcuts, events, peers } = this.here;
    const opened = shortcuts.map(async (shortcut) => {
      try {
        await shortcut.listen(events.onShortcutPipe);
        return [shortcut];
      } catch (error) {
        // Descriptors may be free again soon, and an address is for good.
        if (!remains || (error as UcxError).code === "UCS_ERR_NO_RESOURCE") throw error;
        peers.reporter.warn(withContext(`${shortcut.name} is left out of the address`, error));
        return [];
      }
    });
    return (await Promise.all(opened)).flat();
  }

  private async onDataPort(handshake: Handshake<SocketPipe>, signal: AbortSignal): Promise<void> {
    const { here } = this;
    if ((await handshake.read(8, signal)).bigint() !== MAGIC) throw malformed("not a UCX lane");
    const first = await handshake.readFrame(signal);
    if (first.id !== FrameId.Connection) {
      const client = `at ${formatSocketAddress(handshake.pipe.remote)}`;
      answerGreeting(here, handshake, takeHello(here, handshake, first, client));
      return;
    }
    const { toEndpoint, key, sender } = readConnectionRequest(first.frame);
    const expectant = toEndpoint ? here.expected.get(key) : undefined;
    if (expectant) expectant(handshake);
    else if (toEndpoint) handshake.close();
    else this.nativeLinks.onLane(handshake, sender);
  }

  /** Only ucxjs comes this way. */
  private async onShortcut(handshake: Handshake, signal: AbortSignal): Promise<void> {
    const { here } = this;
    const client = `on the ${handshake.pipe.transport} lane`;
    const hello = takeHello(here, handshake, await handshake.readFrame(signal), client);
    if (isInvited(here, hello)) await inviteToMemory(here, handshake, signal);
    answerGreeting(here, handshake, hello);
  }
}

/** Runs an incoming handshake. One that fails is dropped, since strays are everyday traffic. */
function admit<P extends Pipe>(
  gate: Attempts,
  pipe: P,
  work: (handshake: Handshake<P>, signal: AbortSignal) => Promise<void>,
): void {
  const handshake = new Handshake(pipe);
  gate.run(({ signal }) => guarded(handshake, () => work(handshake, signal))).catch(ignore);
}

function withGate(server: Server, gate: Attempts): Server {
  return {
    get host() {
      return server.host;
    },
    get port() {
      return server.port;
    },
    close() {
      server.close();
      gate.close(new UcxError("UCS_ERR_CANCELED", "the listener is closed"));
    },
  };
}
