import { copy, viewOf } from "../../base/bytes.js";
import type { Reader } from "../../base/reader.js";
import { eachIn, runSteps, type ReadyQueue, type Steps } from "../../base/ready-queue.js";
import { randomBigInt, type RandomSource } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import type { BodySink } from "../../transports/frame-parser.js";
import type { Lane } from "../../transports/lane.js";
import type { PeerTable, PerPeer } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";
import type { Protocol } from "../peer/protocol.js";
import type { TransferTables } from "../transfer/transfer-tables.js";
import { FrameId } from "../wire/frame-ids.js";
import { Atomic, serveAtomic } from "./atomics.js";
import { Fence, GetReply } from "./get.js";
import { sendCompletion } from "./put.js";
import { RegionTable, type Region } from "./regions.js";
import { Sharing } from "./sharing.js";
import { RemoteRegion, Replies } from "./remote-region.js";

/** Serves the accesses of peers to a worker's regions, and keeps the order of its own. */
export class RmaProtocol implements Protocol {
  readonly regions: RegionTable;
  private readonly sharing: Sharing;
  private readonly replies: PerPeer<Replies>;
  private readonly ready: ReadyQueue;

  constructor(
    peers: PeerTable,
    private readonly tables: TransferTables,
    random: RandomSource,
  ) {
    this.ready = peers.scheduler.ready;
    this.regions = new RegionTable(random, this.ready);
    this.sharing = new Sharing(this.regions, `ucxjs-${randomBigInt(random)}`);
    this.replies = peers.perPeer(() => new Replies());
  }

  readonly frames: Protocol["frames"] = {
    [FrameId.Put]: (source, frame, lane) => this.onPut(source, frame, lane),
    [FrameId.PutRequest]: (source, frame, lane) => this.onPutRequest(source, frame, lane),
    [FrameId.GetRequest]: (source, frame, lane) => this.onGet(source, frame, lane),
    [FrameId.AtomicRequest]: (source, frame, lane) =>
      serveAtomic(this.regions, source, frame, lane),

    [FrameId.AtomicReply](source, frame, lane) {
      source.receipts.waive(lane);
      source.host.requests.find(frame.u64(), source, Atomic)?.onReply(frame);
    },

    [FrameId.Completion](source, frame) {
      source.addressee(frame.u64())?.ledger.onCompletion();
    },

    [FrameId.RegionWritten]: (source, frame) => this.sharing.onWritten(source, frame.u64()),
  };

  map(bytes: Uint8Array, readOnly: boolean): Region {
    const region = this.regions.add(bytes, readOnly);
    this.sharing.share(region);
    return region;
  }

  /** No access starts after this call. Resolves when those under way on other threads are over. */
  unmap(region: Region): Promise<void> {
    if (region.mapped) {
      this.regions.remove(region);
      void runSteps(this.ready, region.close(this.sharing.withdraw(region)));
    }
    return region.free;
  }

  async unmapAll(): Promise<void> {
    // A chain, since `Promise.all` would go through them all in one turn.
    let allFree = Promise.resolve();
    const unmap = (region: Region): void => {
      const free = this.unmap(region);
      allFree = allFree.then(() => free);
    };
    await runSteps(this.ready, eachIn(this.regions.all, unmap));
    await allFree;
  }

  remoteRegion(peer: Peer, address: U64): RemoteRegion {
    const [replies, loans] = [this.replies.of(peer), this.tables.loans.of(peer)];
    return new RemoteRegion(peer, address, replies, loans, this.sharing);
  }

  fence(peer: Peer): void {
    void new Fence(peer, this.replies.of(peer)).submit(undefined);
  }

  onWired(peer: Peer, lane: Lane): void {
    this.sharing.onWired(peer, lane);
  }

  onEnd(peer: Peer): Steps {
    return this.sharing.onEnd(peer);
  }

  private onPut(source: Peer, frame: Reader, lane: Lane): void {
    const address = frame.u64();
    const peer = source.addressee(frame.u64());
    frame.skip(4);
    const region = this.regions.authorize(lane, address, frame.remaining, "write");
    copy(region.bytes, Number(address) - region.address, frame.bytes, frame.position, frame.end);
    sendCompletion(peer);
    if (frame.remaining > 0) region.onWritten();
  }

  /** The tcp transport's own put. Without data it is a probe. */
  private onPutRequest(source: Peer, frame: Reader, lane: Lane): void {
    const address = frame.u64();
    const length = frame.size();
    const serial = frame.u32();
    if (length === 0) {
      source.acknowledgePut(lane, serial);
      return;
    }
    const sink =
      this.tables.putTargets.sink(source, address, length) ??
      regionSink(this.regions.authorize(lane, address, length, "write"), address, length);
    let left = length;
    lane.expectBody(length, {
      space: (wanted) => sink.space(wanted),
      filled(count) {
        if ((left -= count) === 0) source.acknowledgePut(lane, serial);
        sink.filled(count);
      },
    });
  }

  private onGet(source: Peer, frame: Reader, lane: Lane): void {
    const address = frame.u64();
    const length = frame.size();
    const peer = source.addressee(frame.u64());
    const request = frame.u64();
    const region = this.regions.authorize(lane, address, length, "read");
    const start = Number(address) - region.address;
    const bytes = viewOf(region.bytes, start, start + length);
    if (peer) new GetReply(peer, region, bytes, request).submitTransfer(bytes.length);
  }
}

function regionSink(region: Region, address: U64, length: number): BodySink {
  let position = Number(address) - region.address;
  const end = position + length;
  return {
    space(wanted) {
      region.assertMapped();
      return viewOf(region.bytes, position, position + wanted);
    },
    filled(count) {
      if ((position += count) === end) region.onWritten();
    },
  };
}
