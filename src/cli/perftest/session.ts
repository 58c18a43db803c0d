// One test on one side, from the exchange of addresses to the last barrier.
import { formatSocketAddress } from "../../base/ip.js";
import {
  createWorker,
  decodeAddress,
  type Endpoint,
  UcxError,
  type Worker,
  type WorkerOptions,
} from "../../index.js";
import { allocateBuffers } from "./buffers.js";
import type { Control } from "./control.js";
import { Meter, type Result } from "./meter.js";
import { messageSize, type TestParams, type WaitMode } from "./params.js";
import type { Role, Workload } from "./patterns.js";
import { encodeRecord, type PeerRecord } from "./record.js";
import { usesRemoteMemory } from "./tests.js";
import { type Dialect, dialectOf } from "./versions.js";
import { createWorkload } from "./workload.js";

/** What stays the same for all tests of a run. */
export interface Side {
  readonly role: Role;
  readonly control: Control;
  /** The peer is another thread of this process. */
  readonly threads: boolean;
  /** Sends this side's record, and gives the peer's with the release that both then speak. */
  meet(record: Uint8Array): Promise<{ peer: PeerRecord; release: number }>;
  /** The peer has confirmed that it understood the test and has set it up. */
  onConnected?(): void;
}

interface Session {
  readonly control: Control;
  readonly params: TestParams;
  readonly worker: Worker;
  readonly endpoint: Endpoint;
  readonly dialect: Dialect;
  readonly workload: Workload;
}

/** Hears how one test goes. */
export interface Observer {
  onPeer(peer: PeerRecord): void;
  onReady(endpoint: Endpoint): void;
  /** The warm-up is over, and this times the run that counts. */
  onStart?(meter: Meter): void;
  readonly onProgress?: (result: Result) => void;
}

/** Five times native's, because a compiler takes longer to warm up than caches do. */
const WARMUP_MS = 500;

const WAITING: Readonly<Record<WaitMode, WorkerOptions>> = {
  default: {},
  poll: { spinUs: 100_000 },
  sleep: { spinUs: 0 },
};

export async function runTest(side: Side, params: TestParams, observer: Observer): Promise<Result> {
  const { control, threads } = side;
  const worker = await createWorker({
    ...WAITING[params.waitMode],
    ...(threads && { transports: ["shm"] }),
    onError: control.fail,
  });
  control.otherActivity = () => {
    const { bytesSent, bytesReceived } = worker.stats();
    return bytesSent + bytesReceived;
  };

  let met: PeerRecord | undefined;
  function onPeer(peer: PeerRecord): void {
    met = peer;
    observer.onPeer(peer);
  }

  async function conduct(): Promise<Result> {
    const session = await connect(side, params, worker, onPeer);
    observer.onReady(session.endpoint);
    await warmUp(session);
    const result = await run(session, params.iterations, observer);
    await control.barrier();
    await session.endpoint.close();
    return result;
  }

  try {
    const result = await control.guard(conduct());
    // Not guarded: once past this barrier the peer is free to leave.
    await control.barrier();
    return result;
  } catch (error) {
    throw met && !threads ? await withDataPorts(error, worker) : error;
  } finally {
    await worker.close({ force: true });
  }
}

/** A native peer that has our address stands still, without a word, until its dial gets through. */
async function withDataPorts(error: unknown, worker: Worker): Promise<unknown> {
  if (!(error instanceof UcxError) || error.code !== "UCS_ERR_TIMED_OUT") return error;
  const ports = decodeAddress(await worker.getAddress()).entries.flatMap(({ host, port }) =>
    host === undefined || port === undefined ? [] : formatSocketAddress({ host, port }),
  );
  if (ports.length === 0 || worker.stats().framesReceived > 0) return error;
  const doubt = `a firewall may keep the peer from our data port ${ports.join(" or ")}, which UCX_TCP_PORT_RANGE chooses`;
  return new UcxError(error.code, `${error.message}; ${doubt}`, { cause: error });
}

async function connect(
  side: Side,
  params: TestParams,
  worker: Worker,
  onPeer: Observer["onPeer"],
): Promise<Session> {
  const { role, control, threads } = side;
  const buffers = allocateBuffers(params, { shared: threads });
  const mapped = usesRemoteMemory(params.test.operation);
  const region = mapped ? worker.mapMemory(buffers.receive.bytes) : undefined;
  const { peer, release } = await side.meet(
    encodeRecord({
      workerAddress: await worker.getAddress({ native: role !== "loopback" }),
      rkey: region?.rkey ?? new Uint8Array(),
      bufferAddress: region?.address ?? 0n,
    }),
  );
  onPeer(peer);

  const errorMode = params.peerErrorMode ? "peer" : "none";
  const endpoint = await worker
    .connect({ address: peer.workerAddress, errorMode })
    .catch((error: unknown) => {
      control.giveUp();
      throw error;
    });
  const { fail, signal } = control;
  void endpoint.closed.then(({ error }) => error && fail(error));

  // A worker that talks to itself has nobody to tell that a run is over.
  const dialect = {
    ...dialectOf(release),
    ...(role === "loopback" && { acknowledgesRuns: false }),
  };
  const context = { worker, endpoint, params, dialect, buffers, fail, signal };
  const workload = createWorkload(context, role, region, peer);
  await control.exchangeStatus(false);
  side.onConnected?.();
  await endpoint.ready;
  return { control, params, worker, endpoint, dialect, workload };
}

async function warmUp(session: Session): Promise<void> {
  const { warmupIterations, iterations } = session.params;
  if (!session.dialect.warmsUpInRounds) {
    const tenth = iterations === Infinity ? 0 : Math.ceil(iterations / 10);
    if (warmupIterations > 0) await run(session, Math.min(warmupIterations, tenth));
    return;
  }
  const deadline = performance.now() + WARMUP_MS;
  for (let done = 0, round = 1; done < warmupIterations; done += round, round *= 2) {
    await run(session, round);
    const wantsMore = performance.now() < deadline;
    const peerWantsMore = await session.control.exchangeStatus(wantsMore);
    if (!wantsMore && !peerWantsMore) return;
  }
}

async function run(
  { control, params, worker, workload }: Session,
  iterations: number,
  observer?: Observer,
): Promise<Result> {
  workload.reset();
  await control.barrier();
  const meter = new Meter({
    iterations,
    messagesPerIteration: params.test.pingPong ? 2 : 1,
    messageSize: messageSize(params),
    percentile: params.percentile,
    onProgress: observer?.onProgress,
  });
  observer?.onStart?.(meter);
  await workload.run(iterations, meter);
  await worker.flush();
  const result = meter.result();
  await control.barrier();
  await control.barrier();
  return result;
}
