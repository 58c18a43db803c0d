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
import type { Attempt, Attempts } from "./attempts.js";
import { advertisedDevices } from "./devices.js";
import { answerGreeting, extendedRequest } from "./extended/answering.js";
import { dialAddress, requestAcceptance, type ClientOptions } from "./extended/dialing.js";
import { readHello } from "./extended/greeting.js";
import { guarded, Handshake } from "./handshake.js";
import type { IncomingRequest } from "./incoming-request.js";
import { connectToListener, readRequest, type OnMisfit } from "./listener-port.js";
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
        admit(this.here.incoming, pipe, (handshake, signal) =>
          this.onFirstFrame(handshake, signal),
        ),
      onInbound,
    });
    this.nativeLinks = new AddressLinks(this.here);
  }

  /** The first call opens the data ports. */
  async getAddress(): Promise<Uint8Array> {
    this.address ??= this.publish().catch((error: unknown) => {
      this.address = undefined;
      throw error;
    });
    return (await this.address).slice();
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
        const { id, frame } = await handshake.readFrame(signal);
        // A client's socket has no address, so a number tells one from another.
        const client = { host: escapeText(path), port: ++clients };
        onRequest(extendedRequest(handshake, readHello(id, frame), client, { shortcuts: true }));
      });
    return withGate(await required(this.here.local, "ipc").listen(path, onPipe, true), gate);
  }

  async listen(
    address: SocketAddress,
    onRequest: (request: IncomingRequest) => void,
  ): Promise<Server> {
    const { here } = this;
    const gate = here.createGate();
    // Anyone can connect, so each cause is told once.
    const told = new Set<string>();
    const onMisfit: OnMisfit = (client, reason) => {
      if (told.has(reason.message)) return;
      told.add(reason.message);
      const context = `the client at ${formatSocketAddress(client)} is rejected`;
      here.peers.reporter.warn(withContext(context, reason));
    };
    const onPipe = (pipe: SocketPipe): void =>
      admit(gate, pipe, async (handshake, signal) =>
        onRequest(await readRequest(here, handshake, signal, onMisfit)),
      );
    return withGate(await here.requireNetwork().listen(address, onPipe, address.port !== 0), gate);
  }

  async listenOnWeb(site: WebSite, onRequest: (request: IncomingRequest) => void): Promise<Server> {
    const gate = this.here.createGate();
    const server = await required(this.here.web, "ws").listen(site, (pipe, client, context) => {
      admit(gate, pipe, async (handshake, signal) => {
        const { id, frame } = await handshake.readFrame(signal);
        // Someone who dials a URL means that server, and no shortcut around it.
        const request = extendedRequest(handshake, readHello(id, frame), client, {
          shortcuts: false,
        });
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
    let peer: Peer;
    try {
      peer = await here.outgoing.run(work, signal);
    } catch (error) {
      throwIfAborted(signal);
      throw withContext(`peer ${where}`, error);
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
    const entries = [...tcp, ...(settings.extensions ? ownEntries(shortcuts) : [])];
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

  private async onDataPort(handshake: Handshake, signal: AbortSignal): Promise<void> {
    if ((await handshake.read(8, signal)).bigint() !== MAGIC) throw malformed("not a UCX lane");
    await this.onFirstFrame(handshake, signal);
  }

  private async onFirstFrame(handshake: Handshake, signal: AbortSignal): Promise<void> {
    const { here, nativeLinks } = this;
    const { id, frame } = await handshake.readFrame(signal);
    if (id !== FrameId.Connection) {
      answerGreeting(here, handshake, readHello(id, frame));
      return;
    }
    const { toEndpoint, key, sender } = readConnectionRequest(frame);
    const expectant = toEndpoint ? here.expected.get(key) : undefined;
    // A port that is open only for a listener connection is no way in for strangers.
    const invited = nativeLinks.expects(sender) || (here.published && !here.refusal());
    if (expectant) expectant(handshake);
    else if (!toEndpoint && invited) nativeLinks.acceptLane(handshake, sender);
    else handshake.close();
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
