import { setTimeout as sleep } from "node:timers/promises";
import { describe, onTestFinished } from "vitest";
import { createWorker } from "../../src/index.js";
import { PEER_NODE, PROCESS_LANE } from "./elsewhere.js";
import { joinByAddress, joinByListener, joinByUrl } from "./joining.js";
import { joinThroughRelay } from "./relay.js";
import { createSimulation } from "./simulation/simulation.js";

export { joinByAddress, joinByListener, joinByUrl };

/** A real worker that is closed when the test ends. */
export async function testWorker(options = {}) {
  const worker = await createWorker(options);
  onTestFinished(() => worker.close({ force: true }));
  return worker;
}

function realWorld() {
  return { createWorker: testWorker, sleep };
}

function simulatedWorld() {
  const simulation = createSimulation();
  onTestFinished(simulation.stop);
  return simulation;
}

const tcpOnly = { transports: ["tcp"] };

/** Over shared memory, or over the socket to another release of Node. */
const BETWEEN_PROCESSES = {
  name: "ipc through another process",
  transport: "ipc",
  options: { transports: ["ipc", "tcp"] },
  join: joinThroughRelay,
};

/**
 * Every way of joining two workers that the behaviour suite runs over. `native` lanes speak only
 * UCX's own protocol, so they have no credits and no words for a fault.
 */
const LANES = [
  { name: "self", transport: "self", oneWorker: true },
  { name: "shm", transport: "shm" },
  {
    name: "shm by address, tiny rings",
    transport: "shm",
    options: { shm: { ringBytes: 1024 } },
    join: joinByAddress,
  },
  { name: "ipc", transport: "ipc", options: { transports: ["ipc", "tcp"] } },
  ...(PROCESS_LANE === "ipc" ? [BETWEEN_PROCESSES] : []),
  { name: "tcp", transport: "tcp", options: tcpOnly },
  {
    name: "tcp by address, through Node's streams",
    transport: "tcp",
    options: { ...tcpOnly, spinUs: 0, tcp: { useDescriptors: false } },
    join: joinByAddress,
  },
  {
    name: "tcp in UCX's own handshake",
    transport: "tcp",
    options: { extensions: false },
    native: true,
  },
  { name: "ws", transport: "ws", join: joinByUrl },
  { name: "the simulated link", transport: "tcp", options: tcpOnly, world: simulatedWorld },
].filter((lane) => PEER_NODE === process.execPath || lane === BETWEEN_PROCESSES);

/** Declares the same tests for each lane. They get `connect`, which joins workers `a` and `b`. */
export function describeLanes(title, declare, only: (lane) => boolean = () => true) {
  for (const lane of LANES.filter(only)) {
    const connect = async (options = {}, connectOptions = {}) => {
      const world = (lane.world ?? realWorld)();
      const join = lane.join ?? joinByListener;
      const create = () =>
        world.createWorker({
          ...lane.options,
          ...options,
          tcp: { ...lane.options?.tcp, ...options.tcp },
        });
      const b = await create();
      /** One more client of `b`. */
      const addClient = async () => {
        const worker = lane.oneWorker ? b : await create();
        const [toB, fromB] = await join(worker, b, connectOptions);
        await Promise.all([toB.ready, fromB.ready]);
        return { worker, toB, fromB };
      };
      const { worker: a, toB, fromB: toA } = await addClient();
      /** Waits for a state that has no promise of its own. */
      const until = async (condition) => {
        while (!condition()) await world.sleep(1);
      };
      const announced = () => roundTrip(toB, b);
      return { a, b, toB, toA, addClient, sleep: world.sleep, until, announced };
    };
    describe(`${title} over ${lane.name}`, () => declare({ ...lane, connect }));
  }
}

/** Resolves once `worker` has read what `endpoint` has written. Unlike a flush, it moves no data. */
export async function roundTrip(endpoint, worker) {
  const region = worker.mapMemory(new ArrayBuffer(1));
  await endpoint.remoteMemory(region).get(0, 1);
  region.unmap();
}

/**
 * Resolves while a long eager message of `sender` is arriving at `receiving`. One round trip brings
 * its credit, and the reply of the next travels between its fragments.
 */
export async function untilUnderWay(sender, receiving) {
  const remote = receiving.remoteMemory(sender.mapMemory(new ArrayBuffer(1)));
  await remote.get(0, 1);
  await remote.get(0, 1);
}
