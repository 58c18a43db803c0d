import { isShared } from "../../base/bytes.js";
import { runSteps, type Steps } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { SideChannel } from "../../transports/pipe.js";
import type { Peer } from "../peer/peer.js";
import type { Loan } from "../transfer/loans.js";
import { Catalog, CatalogReader } from "./catalog.js";
import type { Region, RegionTable } from "./regions.js";

/** Direct access to regions in shared memory, between a worker and its peers on other threads. */
export class Sharing {
  private readonly catalog: Catalog;
  private readonly catalogPeers = new Map<Peer, { channel: SideChannel; reader: CatalogReader }>();

  constructor(
    private readonly regions: RegionTable,
    name: string,
  ) {
    this.catalog = new Catalog(name);
  }

  share({ address, bytes, readOnly }: Region): void {
    if (isShared(bytes)) this.catalog.list(address, bytes, readOnly);
  }

  /** No access starts after this call. Resolves when those under way are over. */
  async withdraw({ address }: Region): Promise<void> {
    await Promise.all(this.catalog.unlist(address));
  }

  /** A region of the peer's, if it has shared that. */
  borrow(peer: Peer, address: U64): Loan | undefined {
    return this.catalogPeers.get(peer)?.reader.borrow(address);
  }

  onWritten(peer: Peer, address: U64): void {
    if (!this.catalogPeers.has(peer)) return;
    this.catalog.clearWritten(address);
    this.regions.find(address)?.onWritten();
  }

  onWired(peer: Peer, { pipe: { sideChannel: channel } }: Lane): void {
    const { scheduler } = peer.host;
    if (!channel || peer.profile.isSelf) return;
    this.catalogPeers.set(peer, { channel, reader: new CatalogReader(channel, scheduler) });
    void runSteps(scheduler.ready, this.catalog.invite(channel));
    channel.drain();
  }

  *onEnd(peer: Peer): Steps {
    const { channel, reader } = this.catalogPeers.get(peer) ?? {};
    this.catalogPeers.delete(peer);
    reader?.close();
    if (channel)
      yield* this.catalog.dismiss(channel, (address) => this.regions.find(address)?.onWritten());
  }
}
