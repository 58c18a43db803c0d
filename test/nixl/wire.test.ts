// What ucxjs/nixl puts on the wire and takes from it, against captures of the real NIXL.
import { once } from "node:events";
import { createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { createAgent } from "../../src/nixl.js";
import { decodeMetadata, encodeMetadata } from "../../src/nixl/messages.js";
import { readAnswer } from "../../src/nixl/metadata-socket.js";
import { encodeRecord } from "../../src/nixl/record.js";
import { freePort } from "../interop/support/processes.js";
import { expectBytes, textOf } from "../support/bytes.js";
import { testWorker } from "../support/lanes.js";
import { collect, failure } from "../support/outcomes.js";
import { ANSWER, METADATA, NOTIFICATION, REGION } from "./vectors.js";

const word = (value) => new Uint8Array(BigUint64Array.of(BigInt(value)).buffer);
const framed = (...parts) => {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([word(body.length), body]);
};

/** The captured metadata, with the address of a worker that is alive. */
async function metadataOf(worker) {
  return encodeMetadata({ ...decodeMetadata(METADATA), workerAddress: await worker.getAddress() });
}

describe("captures", () => {
  test("metadata", async () => {
    const metadata = decodeMetadata(METADATA);
    expect(metadata).toMatchObject({ name: "py", regions: [REGION] });
    expectBytes(encodeMetadata(metadata), METADATA);
    const bytewise = [...ANSWER].map((byte) => Uint8Array.of(byte));
    expectBytes(await readAnswer(bytewise, "a peer"), METADATA);
  });

  test("a notification, which has no header", async () => {
    const [bare, worker] = [await testWorker({ extensions: false }), await testWorker()];
    const agent = await createAgent(worker, "py");
    const messages = collect(1, (handler) => bare.onAm(0, handler));
    const workerAddress = await bare.getAddress();
    const remote = await agent.addRemote(encodeMetadata({ name: "b", workerAddress, regions: [] }));
    await remote.notify("hello");
    const [{ header, data }] = await messages;
    expect(header).toHaveLength(0);
    expectBytes(data, NOTIFICATION);

    await (await bare.connect({ address: await worker.getAddress() })).amSend(0, NOTIFICATION);
    const { value } = await agent.notifications().next();
    expect([value!.from, textOf(value!.data)]).toEqual(["py", "hello"]);
  });
});

describe("metadata", () => {
  const section = (backend: string, memory: number, address: number) => [
    ["bknd", backend],
    ["nixlDList", "nixlSDList"],
    ["t", Uint8Array.of(memory, 0, 0, 0)],
    ["n", word(1)],
    ["", Buffer.concat([word(address), word(8), word(0), new Uint8Array(9)])],
  ];
  const record = (name: string, backends: string[], sections) =>
    encodeRecord([
      ["Agent", name],
      ["Conns", word(backends.length)],
      ...backends.flatMap((backend) => [
        ["t", backend],
        ["c", `at ${backend}`],
      ]),
      ["", "MemSection"],
      ["nixlSecElms", word(sections.length)],
      ...sections.flat(),
    ]);
  const edited = (at: number, bytes) => Buffer.from(METADATA).fill(bytes, at, at + bytes.length);

  test("of other backends and of GPU memory is left out", () => {
    const sections = [section("GDS", 0, 1), section("UCX", 1, 2), section("UCX", 0, 3)];
    const { workerAddress, regions } = decodeMetadata(record("a", ["GDS", "UCX", "X"], sections));
    expect(textOf(workerAddress)).toBe("at UCX");
    expect(regions).toMatchObject([{ address: 3n, length: 8 }]);
  });

  test.each([
    ["is not a record", Buffer.from("{}"), "lacks the signature"],
    ["is cut", METADATA.subarray(0, -1), "lacks the end of an unlabelled field"],
    ["has an absurd length", edited(16, word(2n ** 62n)), "4611686018427387904 bytes of the field"],
    ["has an absurd count", edited(40, word(2n ** 62n)), "lacks the field t"],
    ["has an absurd region", edited(METADATA.length - 26, word(2n ** 63n)), "a region of 9223"],
    ["has no name", record("", ["UCX"], []), "an empty name"],
    ["has no UCX", record("\x1b[2J", ["GDS"], []), '"\\u{1b}[2J" has no connection for the UCX'],
    ["has a bad address", record("a", ["UCX"], []), "address"],
    ["is the agent's own", record("node", ["UCX"], []), "this agent's own name"],
  ])("that %s is refused", async (_, bytes, cause) => {
    const worker = await testWorker();
    const agent = await createAgent(worker, "node");
    expect((await failure(agent.addRemote(bytes))).message).toContain(cause);
    expect(worker.stats().endpoints).toBe(0);
  });
});

test("a bad notification is reported, and the next one comes", async () => {
  let onError;
  const errors = collect(1, (handler) => (onError = handler));
  const worker = await testWorker({ onError });
  const agent = await createAgent(worker, "node");
  const sender = await (await testWorker()).connect({ address: await worker.getAddress() });
  await Promise.all([
    sender.amSend(0, NOTIFICATION.subarray(0, -3)),
    sender.amSend(0, NOTIFICATION),
  ]);
  expect((await errors)[0].message).toMatch(/notification from .* lacks the 5 bytes/);
  expect((await agent.notifications().next()).value!.from).toBe("py");
});

describe("the metadata socket", () => {
  /** Calls `answer` when a client has asked for metadata, and keeps what each said. */
  async function listen(answer, options = {}) {
    const requests: Buffer[] = [];
    const server = createServer((socket) => {
      let request = Buffer.of();
      socket.on("error", () => {});
      socket.on("data", (chunk) => {
        request = Buffer.concat([request, chunk]);
        if (!request.includes("NIXLCOMM:SEND")) return;
        requests.push(request);
        request = Buffer.of();
        answer(socket);
      });
    }).listen(0, "127.0.0.1");
    onTestFinished(() => void server.close());
    await once(server, "listening");
    const agent = await createAgent(await testWorker(options), "node");
    return { agent, requests, port: server.address()!.port };
  }

  test("gets our metadata, gives its own, and is told of our close", async () => {
    const theirs = await metadataOf(await testWorker());
    const { agent, requests, port } = await listen((to) =>
      to.write(framed("NIXLCOMM:LOAD", theirs)),
    );
    expect(await agent.addRemote({ port })).toMatchObject({ name: "py", regions: [REGION] });
    await agent.addRemote({ port });
    const load = framed("NIXLCOMM:LOAD", await agent.metadata());
    const [forget, send] = [framed("NIXLCOMM:INVL", "node"), framed("NIXLCOMM:SEND")];
    await agent.close();
    const expected = [[send], [forget, load, send], [send], [load, send], [forget, send]];
    expect(requests).toEqual(expected.map((commands) => Buffer.concat(commands)));
  });

  test("of a NIXL that may be too old for a reset gets an end of file", async () => {
    const theirs = await metadataOf(await testWorker());
    let ending;
    const { agent, port } = await listen((socket) => {
      ending ??= once(socket, "end");
      socket.write(framed("NIXLCOMM:LOAD", theirs));
    });
    await agent.addRemote({ port });
    await expect(ending).resolves.toEqual([]);
  });

  test.each([
    ["hangs up", ANSWER.subarray(0, 100), "UCS_ERR_NOT_CONNECTED"],
    ["is something else", "HTTP/1.1 400 Bad Request\r\n\r\n", "UCS_ERR_IO_ERROR"],
    [
      "announces too much",
      Buffer.concat([word(2 ** 40), ANSWER.subarray(8)]),
      "UCS_ERR_EXCEEDS_LIMIT",
    ],
  ])("that %s fails the call", async (_, answer, code) => {
    const { agent, port } = await listen((socket) => socket.end(answer));
    expect((await failure(agent.addRemote({ port }), code)).message).toContain(`127.0.0.1:${port}`);
  });

  test("that is silent is waited for until the signal or the deadline", async () => {
    const aborted = new AbortController();
    const patient = await listen(() => aborted.abort("stop"));
    const { signal } = aborted;
    await expect(patient.agent.addRemote({ port: patient.port, signal })).rejects.toBe("stop");
    const { agent, port } = await listen(() => {}, { timeouts: { connectMs: 50 } });
    await failure(agent.addRemote({ port }), "UCS_ERR_TIMED_OUT");
  });

  test("that is not there fails the call", async () => {
    const agent = await createAgent(await testWorker(), "node");
    const error = await failure(
      agent.addRemote({ port: await freePort() }),
      "UCS_ERR_NOT_CONNECTED",
    );
    expect(error.message).toContain("ECONNREFUSED");
  });
});
