import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { existsSync, readFileSync } from "node:fs";
import { inspect } from "node:util";
import { describe, expect, onTestFinished, test } from "vitest";
import { decodeAddress } from "../../src/index.js";
import { parseWorkerAddress } from "../../src/wireup/address/decode-address.js";
import { secretOf } from "../../src/wireup/address/own-entries.js";
import { text, textOf } from "../support/bytes.js";
import { joinByListener, testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";
import { createSimulation } from "../support/simulation/simulation.js";

const secretIn = (address) => Buffer.from(secretOf(parseWorkerAddress(address)));

function withWrongByte(address, at) {
  const altered = Buffer.from(address);
  altered[at] ^= 1;
  return altered;
}

describe.each(["self", "shm", "ipc", "tcp"])("by address over %s", (transport) => {
  async function setUp(options?) {
    const worker = await testWorker({ transports: [transport] });
    const dialler = transport === "self" ? worker : await testWorker({ transports: [transport] });
    const address = await worker.getAddress(options);
    const seen: unknown[] = [];
    worker.onEndpoint((endpoint) => seen.push(endpoint.name));
    worker.onTag(1, ({ data }) => seen.push(textOf(data)));
    return { worker, dialler, address, seen };
  }

  test.each([false, true])("each byte of the secret is needed (native: %s)", async (native) => {
    const { worker, dialler, address, seen } = await setUp({ native });
    const start = Buffer.from(address).indexOf(secretIn(address));
    for (let index = 0; index < 16; index++) {
      const endpoint = await dialler.connect({ address: withWrongByte(address, start + index) });
      const sent = endpoint.tagSend(1, text("stranger"));
      const { message } = await failure(endpoint.ready, "UCS_ERR_UNREACHABLE");
      expect(message).toContain("the address's secret is wrong");
      await failure(sent);
    }
    expect(seen).toEqual([]);
    const endpoint = await dialler.connect({ address });
    await endpoint.tagSend(2, text("invited"));
    expect(textOf((await worker.tagRecv(2)).data)).toBe("invited");
    expect(endpoint.lanes[0].transport).toBe(transport);
  });

  test("the secret is in no name, trace event, error or decoded address", async () => {
    const { worker, dialler, address } = await setUp();
    const shown: unknown[] = [];
    for (const channel of ["ucxjs:frame", "ucxjs:endpoint"]) {
      const record = (event) => shown.push(event, Buffer.from(event.head ?? []).toString("hex"));
      subscribe(channel, record);
      onTestFinished(() => void unsubscribe(channel, record));
    }
    const endpoint = await dialler.connect({ address });
    await endpoint.tagSend(1, text("hello"), { sync: true });
    const decoded = decodeAddress(address);
    shown.push(endpoint.explain(), endpoint.stats(), worker.info(), worker.stats(), decoded);
    shown.push(
      decoded.entries.map(({ ifaceAddress }) => Buffer.from(ifaceAddress.buffer).toString("hex")),
    );
    for (const bad of [Buffer.from(address).toString("hex"), address.subarray(0, -1)])
      shown.push(await failure(dialler.connect({ address: bad })));
    if (existsSync("/proc/net/unix")) shown.push(readFileSync("/proc/net/unix", "latin1"));
    const all = inspect(shown, { depth: null, maxArrayLength: null, maxStringLength: null });
    expect(all).not.toContain(secretIn(address).toString("hex", 4, 12));
  });
});

test("a wrong secret and a wrong uuid get the same answer", async () => {
  const [worker, dialler] = [await testWorker(), await testWorker({ transports: ["tcp"] })];
  const address = await worker.getAddress();
  const answers = [];
  for (const at of [1, Buffer.from(address).indexOf(secretIn(address))]) {
    const endpoint = await dialler.connect({ address: withWrongByte(address, at) });
    answers.push((await failure(endpoint.ready)).message.replace(endpoint.name, ""));
  }
  expect(answers[0]).toBe(answers[1]);
});

test("a worker never sends its own secret", async () => {
  const simulation = createSimulation();
  onTestFinished(simulation.stop);
  const streams: Buffer[][] = [];
  simulation.network.onLink = ({ client, server }) => {
    for (const pipe of [client, server]) {
      const [written, write] = [[] as Buffer[], pipe.write.bind(pipe)];
      streams.push(written);
      pipe.write = (bytes, start, end) => {
        written.push(Buffer.from(bytes.subarray(start, end)));
        return write(bytes, start, end);
      };
    }
  };
  const worker = await simulation.createWorker({ transports: ["shm", "tcp"] });
  const secret = secretIn(await worker.getAddress({ native: true }));
  for (const options of [{}, { transports: ["shm", "tcp"] }, { extensions: false }]) {
    const other = await simulation.createWorker(options);
    const byAddress = await worker.connect({ address: await other.getAddress() });
    other.onTag(1, () => {});
    await byAddress.tagSend(1, text("hello"), { sync: true });
    await joinByListener(worker, other);
    await joinByListener(other, worker);
  }
  const wire = Buffer.concat(streams.flat());
  expect(wire.includes("hello")).toBe(true);
  expect(wire.includes(secret)).toBe(false);
});
