import { workerClosed, type UcxError } from "../base/errors.js";
import { randomBigInt, type RandomSource, type Scheduler } from "../base/scheduler.js";
import { AmProtocol } from "./am/am-protocol.js";
import { control } from "./peer/control.js";
import { PeerTable } from "./peer/peer-table.js";
import type { Reporter } from "./peer/reporter.js";
import type { ProtocolSettings } from "./peer/settings.js";
import { RmaProtocol } from "./rma/rma-protocol.js";
import { StreamProtocol } from "./stream/stream-protocol.js";
import { TagProtocol } from "./tag/tag-protocol.js";
import { Opcode } from "./transfer/message-send.js";
import { TransferProtocol } from "./transfer/transfer-protocol.js";
import { TransferTables } from "./transfer/transfer-tables.js";

/** A worker's protocols, put together over its peers. No other file knows them all. */
export class Protocols {
  readonly peers: PeerTable;
  readonly tables: TransferTables;
  readonly tags: TagProtocol;
  readonly ams: AmProtocol;
  readonly streams: StreamProtocol;
  readonly rma: RmaProtocol;
  private isClosed = false;

  constructor(
    settings: ProtocolSettings,
    scheduler: Scheduler,
    random: RandomSource,
    reporter: Reporter,
  ) {
    const peers = (this.peers = new PeerTable(settings, scheduler, reporter, randomBigInt(random)));
    const tables = (this.tables = new TransferTables(peers, random));
    this.tags = new TagProtocol(peers, tables);
    this.ams = new AmProtocol(peers, tables);
    this.streams = new StreamProtocol(peers);
    this.rma = new RmaProtocol(peers, tables, random);
    const transfer = new TransferProtocol(tables, {
      [Opcode.Tag]: this.tags,
      [Opcode.Am]: this.ams,
    });
    // Each is told of a peer's events before those that are built on it.
    for (const protocol of [control, transfer, this.tags, this.ams, this.streams, this.rma])
      peers.addProtocol(protocol);
  }

  /** Whether the worker is closing or closed. */
  get closed(): boolean {
    return this.isClosed;
  }

  assertOpen(): void {
    if (this.isClosed) throw workerClosed();
  }

  /** Closes every peer. Once all have ended, gives the first loss that is the worker's to report. */
  async close(): Promise<UcxError | undefined> {
    const { peers } = this;
    this.isClosed = true;
    const refusal = workerClosed();
    const named = peers.all().filter(({ profile }) => profile.kind !== "anonymous");
    const losses = named
      .filter((peer) => peer.closing.closeWithWorker(refusal))
      .map(({ loss }) => loss);
    // In a row, since `Promise.all` would go through them all in one turn.
    for (const { lifecycle } of named) await lifecycle.closed;
    for (const loss of losses) loss.noteReported();
    // Those that were not closed above may still have messages on their way to a handler.
    const ends = peers.all().map(({ lifecycle }) => lifecycle.closed);
    peers.close();
    await Promise.all([this.rma.unmapAll(), ...ends]);
    await this.tags.endAnyPeer(refusal);
    return losses.find(({ error }) => error)?.error ?? peers.unreportedLoss;
  }

  /** Cuts a close short. Handlers get nothing more. */
  closeByForce(): void {
    this.tags.stopHandlers();
    this.ams.removeHandlers();
    const refusal = workerClosed();
    for (const { lifecycle } of this.peers.all()) lifecycle.forceSoon(refusal);
  }
}
