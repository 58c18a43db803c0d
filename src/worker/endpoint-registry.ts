import { afterwards } from "../base/operation.js";
import type { PeerTable, PerPeer } from "../protocols/peer/peer-table.js";
import type { Peer } from "../protocols/peer/peer.js";

/** The program's object for each peer, and the handlers that are told of new ones. */
export class EndpointRegistry<E> {
  private readonly endpoints: PerPeer<E>;
  private readonly handlers = new Set<(endpoint: E) => unknown>();
  /** Peers that connected by address before there was a handler to tell. */
  private readonly unannounced = new Set<Peer>();

  constructor(peers: PeerTable, create: (peer: Peer) => E) {
    this.endpoints = peers.perPeer(create);
  }

  of(peer: Peer): E {
    return this.endpoints.of(peer);
  }

  senderOf(peer: Peer): E | undefined {
    return peer.profile.kind === "anonymous" ? undefined : this.of(peer);
  }

  onInbound(handler: (endpoint: E) => unknown): () => void {
    // A wrapper of its own, so that one function can be registered twice.
    const entry = (endpoint: E): unknown => handler(endpoint);
    this.handlers.add(entry);
    afterwards(() => {
      for (const peer of [...this.unannounced])
        if (this.unannounced.delete(peer)) this.announce(peer);
    });
    return () => void this.handlers.delete(entry);
  }

  announce(peer: Peer): void {
    const { handlers } = this;
    const told = [...handlers];
    for (const handler of told)
      if (handlers.has(handler)) void peer.host.reporter.call(handler, this.of(peer));
    if (told.length > 0) return;
    this.unannounced.add(peer);
    void peer.lifecycle.closed.then(() => this.unannounced.delete(peer));
  }
}
