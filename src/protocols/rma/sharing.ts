import { isShared } from "../../base/bytes.js";
import { eachIn, runSteps, type Steps } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { SideChannel } from "../../transports/pipe.js";
import type { PerPeer } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";
import { clearWritten, type Loan, type Loans } from "../transfer/loans.js";
import { Feature } from "../wire/frame-ids.js";
import { Catalog, CatalogReader } from "./catalog.js";
import type { Region, RegionTable } from "./regions.js";

/** Direct access to regions in shared memory, between a worker and its peers on other threads. */
export class Sharing {
  private readonly catalog: Catalog;
  private readonly catalogPeers = new Map<Peer, { channel: SideChannel; reader: CatalogReader }>();
  /** Peers that know no catalog are lent each region. One stays until its last access is over. */
  private readonly borrowers = new Set<Loans>();

  constructor(
    private readonly regions: RegionTable,
    private readonly loans: PerPeer<Loans>,
    name: string,
  ) {
    this.catalog = new Catalog(name);
  }

  share({ address, bytes, readOnly }: Region): void {
    if (!isShared(bytes)) return;
    this.catalog.list(address, bytes, readOnly);
    for (const loans of this.borrowers) loans.lend(address, bytes, readOnly);
  }

  /** No access starts after this call. Resolves when those under way are over. */
  async withdraw({ address }: Region): Promise<void> {
    const accesses = this.catalog.unlist(address);
    for (const loans of this.borrowers) {
      loans.recall(address);
      if (loans.returned) accesses.push(loans.returned);
    }
    await Promise.all(accesses);
  }

  /** A region of the peer's, if it has shared that. */
  borrow(peer: Peer, address: U64): Loan | undefined {
    const reader = this.catalogPeers.get(peer)?.reader;
    return reader ? reader.borrow(address) : this.loans.of(peer).findBorrowed(address);
  }

  onWritten(peer: Peer, address: U64): void {
    const lent = this.loans.of(peer).findLent(address);
    if (lent) clearWritten(lent);
    else if (this.catalogPeers.has(peer)) this.catalog.clearWritten(address);
    else return;
    this.regions.find(address)?.onWritten();
  }

  onWired(peer: Peer, { pipe: { sideChannel: channel } }: Lane): void {
    const loans = this.loans.of(peer);
    const { scheduler } = peer.host;
    if (!channel || !loans.possible) return;
    if (peer.has(Feature.Catalogs)) {
      this.catalogPeers.set(peer, { channel, reader: new CatalogReader(channel, scheduler) });
      void runSteps(scheduler.ready, this.catalog.invite(channel));
    } else {
      this.borrowers.add(loans);
      const lend = ({ address, bytes, readOnly }: Region): void => {
        if (isShared(bytes) && !loans.findLent(address)) loans.lend(address, bytes, readOnly);
      };
      void runSteps(scheduler.ready, eachIn(this.regions.all, lend));
    }
    channel.drain();
  }

  *onEnd(peer: Peer): Steps {
    const loans = this.loans.of(peer);
    if (loans.returned) void loans.returned.then(() => this.borrowers.delete(loans));
    else this.borrowers.delete(loans);
    const { channel, reader } = this.catalogPeers.get(peer) ?? {};
    this.catalogPeers.delete(peer);
    reader?.close();
    if (channel)
      yield* this.catalog.dismiss(channel, (address) => this.regions.find(address)?.onWritten());
  }
}
