import { describe, expect, test } from "vitest";
import { PROTOCOLS, simulate, simulatedPair } from "../reliability/support.js";
import { pattern } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";

const COUNTERS = ["framesSent", "framesReceived", "bytesSent", "bytesReceived"];
const BACKLOGS = ["unexpectedMessages", "unexpectedBytes", "streamBacklogBytes", "amBacklogBytes"];

describeLanes("an endpoint's status", ({ connect, oneWorker }) => {
  test("goes from open through closing to closed", async () => {
    const { b, toB, toA, until } = await connect();
    expect([toB.state, toA.state]).toEqual(["open", "open"]);
    void toB.tagSend(1, pattern(8), { sync: true });
    const closing = toB.close();
    expect(toB.state).toBe("closing");
    await until(() => b.tagProbe(1));
    expect(toB.state).toBe("closing");
    await Promise.all([b.tagRecv(1), closing]);
    expect(toB.state).toBe("closed");
    await toA.closed;
    expect(toA.state).toBe("closed");
  });

  test("is closed on both sides after a forced close", async () => {
    const { toB, toA } = await connect();
    await toB.close({ force: true });
    expect(toB.state).toBe("closed");
    await toA.closed;
    expect(toA.state).toBe("closed");
  });

  test("counts one peer's backlog and operations, also after the close", async () => {
    const { b, toB, toA, addClient } = await connect();
    const other = await addClient();
    for (const [endpoint, scale] of [
      [toB, 1],
      [other.toB, 7],
    ]) {
      void endpoint.tagSend(1, pattern(100 * scale));
      void endpoint.tagSend(1, pattern(100 * scale));
      void endpoint.streamSend(pattern(30 * scale));
      void endpoint.amSend(1, pattern(40 * scale));
      await endpoint.flush();
    }
    for (const receiver of [toA, other.fromB, b]) void receiver.tagRecv(9);
    const backlog = {
      unexpectedMessages: 2,
      unexpectedBytes: 200,
      streamBacklogBytes: 30,
      amBacklogBytes: 40,
    };
    const before = toA.stats();
    expect(before).toMatchObject({
      ...backlog,
      sendQueueBytes: 0,
      pending: [{ operation: "tagRecv", peer: toA.name }],
    });
    for (const key of oneWorker ? BACKLOGS : [...BACKLOGS, ...COUNTERS])
      expect(toA.stats()[key] + other.fromB.stats()[key], key).toBe(b.stats()[key]);

    await Promise.all([toB.close(), toA.closed]);
    expect(toA.stats()).toMatchObject({ ...backlog, pending: [] });
    for (const key of COUNTERS) {
      expect(before[key], key).toBeGreaterThan(0);
      expect(toA.stats()[key], key).toBeGreaterThanOrEqual(before[key]);
    }
    await toA.tagRecv(1);
    expect(toA.stats()).toMatchObject({ unexpectedMessages: 1, unexpectedBytes: 100 });
  });
});

describe.each(PROTOCOLS)("in $name, an endpoint", ({ extensions }) => {
  async function dialling() {
    const simulation = simulate();
    const [a, b] = await Promise.all([0, 1].map(() => simulation.createWorker({ extensions })));
    const address = await b.getAddress();
    const thread = simulation.threadOf(b);
    thread.freeze();
    return { thread, endpoint: await a.connect({ address }) };
  }

  test("is connecting until it is ready", async () => {
    const { thread, endpoint } = await dialling();
    expect(endpoint.state).toBe("connecting");
    thread.thaw();
    await endpoint.ready;
    expect(endpoint.state).toBe("open");
  });

  test("is closed once connecting has failed", async () => {
    const { endpoint } = await dialling();
    await endpoint.closed;
    expect(endpoint.state).toBe("closed");
    expect(endpoint.stats()).toMatchObject({ framesReceived: 0, pending: [] });
  });

  test("is closing from the call on, even before it is ready", async () => {
    const { thread, endpoint } = await dialling();
    void endpoint.tagSend(1, pattern(8));
    const closing = endpoint.close();
    expect(endpoint.state).toBe("closing");
    thread.thaw();
    await closing;
    expect(endpoint.state).toBe("closed");
  });

  test("counts what its transport has not taken", async () => {
    const { a, toB, partition, sleep } = await simulatedPair({ both: { extensions } });
    partition();
    for (let index = 0; index < 600; index++) void toB.tagSend(1, pattern(1000));
    await sleep(1);
    const { sendQueueBytes, pending } = a.stats();
    expect(sendQueueBytes).toBeGreaterThan(0);
    expect(toB.stats()).toMatchObject({ sendQueueBytes, pending });
  });
});
