import { writeSync } from "node:fs";
import { now } from "../base/node/unmocked.js";
import type { PeerTable } from "../protocols/peer/peer-table.js";
import type { Peer } from "../protocols/peer/peer.js";
import { FrameId } from "../protocols/wire/frame-ids.js";
import type { Lane } from "../transports/lane.js";
import type { SyncIo } from "../transports/pipe.js";
import {
  ackOf,
  ANY_ACK,
  ANY_RECEIPT,
  FAREWELL,
  FAREWELL_SIGN,
  SignSearch,
  type Sign,
} from "./exit-signs.js";

const NAP_MS = 1;

const tables = new Set<WeakRef<PeerTable>>();
const collected = new FinalizationRegistry<WeakRef<PeerTable>>((table) => tables.delete(table));
let listening = false;

/** Has the thread's exit deliver what these peers were sent. It does not keep them alive. */
export function deliverAtExit(peers: PeerTable): void {
  const table = new WeakRef(peers);
  tables.add(table);
  collected.register(peers, table);
  if (!listening) process.on("exit", deliver);
  listening = true;
}

function deliver(): void {
  const workers = [...tables].flatMap((table) => table.deref() ?? []);
  const here = new Set<bigint | undefined>(workers.map(({ uuid }) => uuid));
  // A worker of this thread reads no more, whatever lies between.
  const peers = workers
    .flatMap((worker) => worker.all())
    .filter(({ profile }) => !here.has(profile.uuid));
  const partings = peers.flatMap((peer) => [...peer.lanes].flatMap((lane) => part(peer, lane)));
  if (!partings.some(({ awaited }) => awaited)) return;
  // Every lane takes part, as its other end may be exiting too, or be on this thread, and wait for us.
  for (const parting of partings) parting.begin();
  const nap = new Int32Array(new SharedArrayBuffer(4));
  while (partings.some(({ awaited }) => awaited)) {
    const moved = partings.filter((parting) => parting.step());
    if (moved.length === 0) Atomics.wait(nap, 0, 0, NAP_MS);
  }
  for (const parting of partings) parting.end();
}

/** Writes what the lane takes at once, and gives its parting if more can be done for it. */
function part(peer: Peer, lane: Lane): Parting[] {
  const sends = lane === peer.lane;
  const unconfirmed = sends && !peer.ledger.isConfirmed;
  const io = peer.ended || lane.closed ? undefined : lane.pipe.openSyncIo?.();
  // A later exit listener may still send.
  lane.stopBatching();
  lane.flush();
  const queued = unconfirmed && lane.queuedBytes + (io?.unwritten ?? 0) > 0;
  if (sends) peer.receipts.add(lane);
  lane.flush();
  if (!io) return [];
  if (io.reach !== "none")
    return [new Parting(peer, lane, io, io.reach === "peer" ? queued : unconfirmed)];
  if (queued) sayLost(peer, "this connection cannot be written during an exit");
  return [];
}

/** Neither `process.stderr` nor a warning is sure to be written any more. */
function sayLost(peer: Peer, cause: string): void {
  const loss = `sends that had resolved may be lost, as ${cause}`;
  try {
    writeSync(2, `ucxjs: ${peer.name}: ${loss}; await flush() or close() before process.exit()\n`);
  } catch {
    // There is nowhere else to say it.
  }
}

/**
 * The last of one lane. To have written to a socket is not enough: once it is closed, any input
 * resets the connection, and what the peer has not read is lost. So the peer is asked.
 */
class Parting {
  private readonly input: SignSearch;
  private answer: Sign | undefined = undefined;
  private progressAt = now();
  private ended = false;

  constructor(
    private readonly peer: Peer,
    private readonly lane: Lane,
    private readonly io: SyncIo,
    /** Whether the exit waits for it. */
    public awaited: boolean,
  ) {
    this.input = new SignSearch(io.masked);
  }

  begin(): void {
    const { lane, io } = this;
    lane.ignoreInput();
    lane.begin(FrameId.Keepalive, FAREWELL.length).raw(FAREWELL);
    if (this.awaited && io.reach === "kernel") {
      this.peer.ledger.beginPut(lane, 0, 0);
      this.answer = ackOf(lane.framesSent);
    }
    io.add(lane.takeOutput());
  }

  /** Gives whether any bytes have moved. */
  step(): boolean {
    if (this.ended) return false;
    const [wrote, read] = [this.write(), this.read()];
    const { closeMs } = this.peer.host.settings.timeouts;
    if (this.awaited && now() - this.progressAt >= closeMs) {
      this.awaited = false;
      sayLost(this.peer, `the peer has read nothing for ${closeMs} ms (timeouts.closeMs)`);
    }
    return wrote || read;
  }

  /** A later exit listener may still send, but not into the middle of a frame. */
  end(): void {
    if (this.io.unwritten > 0) this.lane.abandonOutput();
    this.io.release?.();
  }

  private write(): boolean {
    const { io } = this;
    const before = io.unwritten;
    io.write();
    const left = io.unwritten;
    if (left < before) this.progressAt = now();
    if (left === 0 && !this.answer) this.awaited = false;
    return left < before;
  }

  private read(): boolean {
    const { input, answer } = this;
    const bytes = this.io.read();
    this.ended = bytes === undefined;
    if (this.ended) this.awaited = false;
    if (!bytes?.length) return false;
    if (!this.awaited) return true;
    input.feed(bytes);
    if (input.finds(FAREWELL_SIGN) || (answer && input.finds(answer))) this.awaited = false;
    // Other input is no progress: a peer can send for ever, and not read.
    else if (input.finds(this.peer.isUcxjs ? ANY_RECEIPT : ANY_ACK)) this.progressAt = now();
    return true;
  }
}
