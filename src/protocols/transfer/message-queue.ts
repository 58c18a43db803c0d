import { List } from "../../base/list.js";
import type { Reader } from "../../base/reader.js";
import type { Steps } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { MeteredChannel } from "../flow/flows.js";
import type { Backlog } from "../flow/backlog.js";
import type { Peer } from "../peer/peer.js";
import { Arrival, eagerEnvelope, type ArrivalOwner, type Envelope } from "./arrival.js";
import { QueueIndex } from "./queue-index.js";
import type { Receive } from "./receive.js";
import { Chunk, MAX_ROW_BYTES, Run } from "./rows.js";
import type { TransferTables } from "./transfer-tables.js";
import { masked, type Pattern } from "./waiting.js";

export type Queued = Arrival | Run<Arrival>;

/** Programs use few distinct masks. Past this the index that was made first gives way. */
const MAX_INDEXES = 16;
/** Of `limits.maxWorkerBytes`, for the indexes beyond one. */
const INDEX_SHARE = 1 / 4;
const INDEX_ENTRY_WEIGHT = 128;
/** The entries that a search passes over between pauses. Few, since a turn may start many searches. */
const SEARCH_STRIDE = 32;
/** The memory of a run, with its place in an index. */
const RUN_WEIGHT = 320;

/** What a protocol decides for its queue. */
export interface QueuePolicy {
  readonly channel: MeteredChannel;
  /** One of this peer's messages is ready, or lost. With `now`, the program's code may be called at once. */
  onChange(peer: Peer, now: boolean): void;
  onRunEnded?(): void;
  /** The receive that had this message while it stayed in the queue has settled. */
  onReleased?(arrival: Arrival): void;
}

/** The messages of one protocol that wait for the program, from all peers, in the order they came. */
export class MessageQueue implements ArrivalOwner {
  private readonly entries = new List<Queued>();
  private indexes: QueueIndex<Queued>[] = [];
  private lastOrder = 0;
  /** The chunk that new rows go to. */
  private open: Chunk | undefined = undefined;
  /** A run in each chunk that has rows, from which the chunk's other runs can be found. */
  private readonly firstRuns = new Map<Chunk, Run<Arrival>>();
  /** The chunk that rows were last taken from. It is likely to empty, so it is not compacted. */
  private reading: Chunk | undefined = undefined;
  /** For a peer that has failed: the order of its last whole message, by key. */
  private readonly lastWhole = new WeakMap<Peer, Map<U64, number>>();

  constructor(
    readonly tables: TransferTables,
    private readonly policy: QueuePolicy,
  ) {}

  /** The order of the next message to come. */
  get nextOrder(): number {
    return this.lastOrder + 1;
  }

  backlogOf(peer: Peer): Backlog {
    return peer.inflow.backlogs[this.policy.channel];
  }

  has(entry: Queued): boolean {
    return this.entries.has(entry);
  }

  /** Whether an eager message in the rest of `frame` can be kept by `addRow`. */
  fitsRow(peer: Peer, header: Uint8Array, frame: Reader): boolean {
    const length = frame.remaining;
    return header.length + length <= MAX_ROW_BYTES && length <= maxRowData(peer);
  }

  /** Keeps a whole eager message, the rest of `frame`. */
  addRow(peer: Peer, key: U64, header: Uint8Array, frame: Reader): Run<Arrival> {
    const bytes = header.length + frame.remaining;
    const { last } = this.entries;
    const chunk = this.open?.hasRoomFor(bytes) ? this.open : this.openChunk();
    const order = ++this.lastOrder;
    const follows = last instanceof Run && last.key === key && last.peer === peer;
    const run =
      follows && last.headerLength === header.length && last.endsAt(chunk)
        ? last
        : this.startRun(peer, key, header.length, order, chunk);
    run.append(header, frame.bytes, frame.position, frame.end);
    run.backlog.add(bytes, 1);
    return run;
  }

  /** After `addRow` for a keyed frame: stores the next frames of the same id and key with one copy. */
  addRepeats(run: Run<Arrival>, frame: Reader, lane: Lane): void {
    const count = lane.takeRepeats(maxRowData(run.peer), run.chunk.room);
    if (count === 0) return;
    this.lastOrder += count;
    run.backlog.add(run.appendFrames(count, frame.bytes, frame.position, frame.end), count);
  }

  /** A message that is no row, and that goes to `receive` without a place in the queue. `watch` follows. */
  passArrival(peer: Peer, envelope: Envelope, receive: Receive<unknown>): Arrival {
    const arrival = new Arrival(this, peer, ++this.lastOrder, envelope);
    arrival.passTo(receive);
    return arrival;
  }

  /** Keeps a message that is no row. The caller offers it to the receives, and then calls its `watch`. */
  addArrival(peer: Peer, envelope: Envelope): Arrival {
    const arrival = new Arrival(this, peer, ++this.lastOrder, envelope);
    arrival.open();
    this.push(arrival);
    return arrival;
  }

  /** The earliest entry with such a key that came after `after`, from the peer `from` if there is one. */
  find(
    key: U64,
    mask: bigint | undefined,
    from: Peer | undefined,
    after: number,
  ): Queued | undefined {
    for (;;) {
      const found = this.seek(key, mask, from?.sender, after);
      if (found === null) continue;
      if (found === undefined || isFrom(found, from)) return found;
      after = found.order;
    }
  }

  /**
   * `find` for a job, and among all the peers of `sender`. Gives null after a stretch without a match,
   * and goes on when asked again.
   */
  seek(
    key: U64,
    mask: bigint | undefined,
    sender: Peer | undefined,
    after: number,
  ): Queued | null | undefined {
    const { first } = this.entries;
    if (first === undefined) return undefined;
    const wanted = masked(key, mask);
    if (
      masked(first.key, mask) === wanted &&
      (sender === undefined || first.peer.sender === sender) &&
      first.order > after
    )
      return first;
    const index = this.indexFor(mask, sender !== undefined);
    const before = index.length;
    const found = index.find(wanted, sender, after, SEARCH_STRIDE);
    const { length: indexCount } = this.indexes;
    if (index.length > before && indexCount > 1) this.trimIndexes(index, first.peer);
    if (found !== undefined || index.isComplete) return found;
    // Searches that push out each other's indexes would never finish if they paused.
    const crowded = indexCount === MAX_INDEXES || this.indexes.length < indexCount;
    return crowded ? index.find(wanted, sender, after, Infinity) : null;
  }

  /** Each entry that `find` would give, in order. The queue may change between two. */
  *matching(pattern: Pattern, from: Peer | undefined, after: number): Iterable<Queued> {
    for (const entry of this.seeking(pattern, from, after)) if (entry) yield entry;
  }

  /** `matching` for a job, with the nulls of `seek`. */
  *seeking({ key, mask }: Pattern, from: Peer | undefined, after: number): Iterable<Queued | null> {
    const sender = from?.sender;
    const wanted = masked(key, mask);
    for (let entry = this.seek(key, mask, sender, after); entry !== undefined;) {
      after = entry?.order ?? after;
      yield entry && isFrom(entry, from) ? entry : null;
      // A run may have more to give, and neighbours that match need no index.
      const next: Queued | undefined =
        entry && entry.order > after && this.has(entry) ? entry : entry?.next;
      const follows = next && masked(next.key, mask) === wanted && isFrom(next, from);
      entry = follows ? next : this.seek(key, mask, sender, after);
    }
  }

  /** Consumes the first message of a run, and gives its data. The data must fit `into`. */
  takeRow(run: Run<Arrival>, into: Uint8Array | undefined): Uint8Array {
    const data = run.shift(into);
    if (run.isEmpty || run.chunk !== this.reading) this.afterShift(run);
    run.backlog.remove(run.headerLength + data.length, 1);
    return data;
  }

  /** Takes an entry's first message out of the queue. It stays in the backlog until it is matched. */
  extract(entry: Queued): Arrival {
    if (entry instanceof Arrival) {
      this.remove(entry);
      return entry;
    }
    const { peer, key, order, length } = entry;
    const header = entry.copyHeader();
    const arrival = new Arrival(this, peer, order, eagerEnvelope(key, header, length));
    arrival.adopt(entry.shift(undefined));
    this.afterShift(entry);
    return arrival;
  }

  /** Throws away every message of one peer. */
  *discard(peer: Peer): Steps {
    const backlog = this.backlogOf(peer);
    for (let after = 0, entry; !backlog.isEmpty && (entry = this.find(0, 0n, peer, after));) {
      after = entry.order;
      this.extract(entry).drop();
      yield 0;
    }
    this.policy.onChange(peer, false);
  }

  onReady(arrival: Arrival): void {
    if (this.has(arrival)) this.policy.onChange(arrival.peer, true);
  }

  onLost(arrival: Arrival): void {
    if (!this.has(arrival)) return;
    // It stays for a receive to report, so that the program does not go on past a gap unawares.
    if (!arrival.peer.lifecycle.error || !this.precedesWhole(arrival)) this.remove(arrival);
    this.policy.onChange(arrival.peer, false);
  }

  onReleased(arrival: Arrival): void {
    if (!this.has(arrival)) return;
    if (!arrival.isFree || arrival.error) this.remove(arrival);
    this.policy.onReleased?.(arrival);
  }

  /** Whether a later message of its failed peer, with the same key, has arrived whole. */
  private precedesWhole({ peer, key, order }: Arrival): boolean {
    const known = this.lastWhole.get(peer) ?? new Map<U64, number>();
    this.lastWhole.set(peer, known);
    if (!known.has(key)) {
      known.set(key, 0);
      for (
        let after = 0, entry;
        (entry = this.find(key, undefined, peer, after));
        after = entry.order
      )
        if (entry.ready && !(entry instanceof Arrival && entry.error)) known.set(key, entry.order);
    }
    return order < (known.get(key) ?? 0);
  }

  private push(entry: Queued): void {
    this.entries.push(entry);
    for (const index of this.indexes) index.onAdded(entry);
  }

  private remove(entry: Queued): void {
    const { entries, indexes } = this;
    const { next } = entry;
    entries.remove(entry);
    if (indexes.length === 0) return;
    for (const index of indexes) index.onRemoved(entry, next);
    if (entries.first === undefined) this.indexes = [];
    else if (indexes.some(({ isStale }) => isStale))
      this.indexes = indexes.filter(({ isStale }) => !isStale);
  }

  private indexFor(mask: bigint | undefined, bySender: boolean): QueueIndex<Queued> {
    const { indexes, entries } = this;
    for (const index of indexes)
      if (index.mask === mask && index.bySender === bySender) return index;
    const index = new QueueIndex(mask, bySender, entries, entries.first);
    if (indexes.push(index) > MAX_INDEXES) indexes.shift();
    return index;
  }

  /** An entry's weight covers one index. Further indexes are dropped, oldest first, at the limit. */
  private trimIndexes(current: QueueIndex<Queued>, { host }: Peer): void {
    const others = this.indexes.filter((index) => index !== current);
    const most = (host.settings.limits.maxWorkerBytes * INDEX_SHARE) / INDEX_ENTRY_WEIGHT;
    let total = others.reduce((sum, { length }) => sum + length, 0);
    if (total <= most) return;
    while (total > most) total -= others.shift()?.length ?? total;
    this.indexes = [...others, current];
  }

  private startRun(
    peer: Peer,
    key: U64,
    headerLength: number,
    order: number,
    chunk: Chunk,
  ): Run<Arrival> {
    const backlog = this.backlogOf(peer);
    const run = new Run<Arrival>(peer, backlog, key, headerLength, order, chunk);
    backlog.addOverhead(RUN_WEIGHT);
    if (chunk.liveBytes === 0) this.firstRuns.set(chunk, run);
    this.push(run);
    return run;
  }

  private openChunk(): Chunk {
    const full = this.open;
    this.open = Chunk.borrow();
    if (full && full !== this.reading) this.compact(full);
    return this.open;
  }

  private afterShift(run: Run<Arrival>): void {
    const { reading } = this;
    this.reading = run.chunk;
    if (reading && reading !== run.chunk) this.compact(reading);
    if (run.isEmpty) this.removeRun(run);
  }

  private removeRun(run: Run<Arrival>): void {
    const { chunk } = run;
    if (chunk.liveBytes === 0) this.release(chunk);
    else if (this.firstRuns.get(chunk) === run) this.firstRuns.set(chunk, nextRun(run) ?? run);
    this.remove(run);
    run.backlog.addOverhead(-RUN_WEIGHT);
    this.policy.onRunEnded?.();
  }

  /** Moves the rows of a sparse chunk to a smaller chunk, so that a few rows cannot keep much memory. */
  private compact(chunk: Chunk): void {
    const first = this.firstRuns.get(chunk);
    if (!first || chunk === this.open || !chunk.isSparse) return;
    const dense = new Chunk(chunk.liveBytes);
    // A chunk's runs follow each other in the queue, since they are stored as they come.
    for (let run = first as Run<Arrival> | undefined; run; run = nextRun(run)) {
      run.moveTo(dense);
      if (chunk.liveBytes === 0) break;
    }
    this.firstRuns.set(dense, first);
    this.release(chunk);
  }

  private release(chunk: Chunk): void {
    this.firstRuns.delete(chunk);
    if (chunk === this.open) this.open = undefined;
    if (chunk === this.reading) this.reading = undefined;
    chunk.recycle();
  }
}

function isFrom(entry: Queued, from: Peer | undefined): boolean {
  return from === undefined || entry.peer === from;
}

function maxRowData(peer: Peer): number {
  return Math.min(MAX_ROW_BYTES, peer.host.settings.limits.maxMessageBytes);
}

function nextRun(run: Run<Arrival>): Run<Arrival> | undefined {
  let { next } = run;
  while (next instanceof Arrival) next = next.next;
  return next;
}
