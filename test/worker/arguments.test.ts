import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect, test } from "vitest";
import {
  createWorker,
  decodeAddress,
  decodeObject,
  encodeObject,
  escapeText,
} from "../../src/index.js";
import { text } from "../support/bytes.js";
import { joinByListener, testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";

test.each([
  [
    { transports: ["rdma"] },
    /each of transports must be one of "self", "shm", "ipc", "tcp", "ws", not "rdma"/,
  ],
  [{ limits: { maxMessageBytes: -1 } }, /limits.maxMessageBytes must be an integer from 1, not -1/],
  [{ limit: {} }, /unknown option "limit"; known are .*limits/],
  [{ keepalive: { intervalMs: "20s" } }, /keepalive.intervalMs must be a number of milliseconds/],
  [{ tcp: { portRange: [9, 1] } }, /tcp.portRange must be \[first, last\]/],
  [{ shm: { ringBytes: 1000 } }, /power of two/],
  [{ onError: 1 }, /onError must be a function/],
])("createWorker(%j) names the mistake", async (options, message) => {
  expect((await failure(createWorker(options), "UCS_ERR_INVALID_PARAM")).message).toMatch(message);
});

test("a bad argument rejects its call, and the endpoint carries on", async () => {
  const [a, b] = [await testWorker(), await testWorker()];
  const [endpoint] = await joinByListener(a, b);
  const data = text("x");
  const calls = [
    [endpoint.tagSend(2 ** 53, data), /safe integer/],
    [endpoint.tagSend(-1n, data), /tag must be/],
    [endpoint.tagSend(2n ** 64n, data), /tag must be/],
    [endpoint.tagSend(1, "text"), /TextEncoder/],
    [endpoint.tagSend(1, [1, 2]), /data\[0\] must be a typed array/],
    [endpoint.tagSend(1, data, { signal: {} }), /AbortSignal/],
    [endpoint.amSend(65536, data), /id must be an integer from 0 to 65535/],
    [endpoint.amSend(1, data, { header: new Uint8Array(40_000) }), /header has 40000 bytes/],
    [
      endpoint.streamRecv({ length: 9, into: new Uint8Array(8) }),
      /length must be an integer from 0 to 8/,
    ],
    [b.tagRecv(1, { mask: 0.5 }), /mask must be/],
    [a.connect({}), /exactly one of/],
    [a.connect({ port: 1, errorMode: "failover" }), /errorMode must be one of/],
  ].map(async ([call, message]) =>
    expect((await failure(call, "UCS_ERR_INVALID_PARAM")).message).toMatch(message),
  );
  await Promise.all(calls);
  await failure(a.connect({ address: text("nonsense") }), "UCS_ERR_INVALID_ADDR");
  expect(() => decodeAddress(new Uint8Array())).toThrow(/not a UCX worker address/);
  expect(() => endpoint.remoteMemory({ address: 1n, length: 1, rkey: data })).toThrow(
    /rkey is not a packed key/,
  );
  await endpoint.tagSend(2n ** 64n - 1n, data);
  expect((await b.tagRecv(2n ** 64n - 1n)).tag).toBe(2n ** 64n - 1n);
});

test("every call refuses an option that it does not know, and what is no options at all", async () => {
  const [a, b] = [await testWorker(), await testWorker()];
  const [endpoint] = await joinByListener(a, b);
  const [data, listener] = [new Uint8Array(8), await b.listen()];
  const region = b.mapMemory(data);
  const remote = endpoint.remoteMemory(region);
  await endpoint.tagSend(1, data);
  await endpoint.flush();
  const calls = [
    (options) => a.getAddress(options),
    (options) => a.mapMemory(data, options),
    (options) => a.onAm(1, () => {}, options),
    (options) => a.flush(options),
    (options) => a.close(options),
    (options) => b.tagRecv(1, options),
    (options) => b.tagRecvObject(1, options),
    (options) => b.tagMessages(1, options),
    (options) => b.onTag(1, () => {}, options),
    (options) => b.tagProbe(1, options),
    (options) => b.tagProbe(1).receive(options),
    (options) => listener.accept(options),
    (options) => listener.requests(options),
    (options) => endpoint.tagSend(1, data, options),
    (options) => endpoint.tagSendObject(1, 1, options),
    (options) => endpoint.amSend(1, data, options),
    (options) => endpoint.streamSend(data, options),
    (options) => endpoint.streamRecv(options),
    (options) => endpoint.flush(options),
    (options) => endpoint.close(options),
    (options) => region.changed(options),
    (options) => remote.put(0, data, options),
    (options) => remote.get(0, 8, options),
    (options) => remote.atomic32("add", 0, 1, options),
    (options) => encodeObject(1, options),
    (options) => decodeObject(data, options),
  ];
  const refusal = async (call) =>
    (await failure((async () => call())(), "UCS_ERR_INVALID_PARAM")).message;
  for (const call of calls) {
    expect(await refusal(() => call({ timeout: 10 }))).toMatch(/unknown option "timeout" of/);
    for (const misplaced of [10, AbortSignal.timeout(10)])
      expect(await refusal(() => call(misplaced))).toMatch(/the options of .* must be \{/);
  }
  expect(await refusal(() => a.listen({ prot: 1 }))).toMatch(/"prot" of listen; known are .*port/);
  expect(await refusal(() => a.connect({ port: 1, hostname: "x" }))).toMatch(/"hostname"/);
  expect(await refusal(() => a.mapMemory(data, { readonly: true }))).toMatch(/known are readOnly/);
  expect(await refusal(() => a.mapMemory(data, { readOnly: "true" }))).toMatch(/true or false/);
  expect(endpoint.state).toBe("open");
});

test("frames and endpoints are traced through diagnostics_channel", async () => {
  const events = [];
  const record = (event) => events.push(event);
  const channels = ["ucxjs:frame", "ucxjs:endpoint"];
  for (const name of channels) subscribe(name, record);
  const [a, b] = [await testWorker(), await testWorker()];
  const [endpoint] = await joinByListener(a, b);
  await Promise.all([endpoint.tagSend(7, text("x")), b.tagRecv(7)]);
  await endpoint.close({ force: true });
  for (const name of channels) unsubscribe(name, record);
  expect(events.filter(({ name }) => name !== "Credit" && name !== "Receipt")).toMatchObject([
    { type: "ready", transport: "shm" },
    { type: "ready", transport: "shm" },
    { direction: "send", name: "EagerOnly", length: 9 },
    {
      direction: "receive",
      name: "EagerOnly",
      length: 9,
      head: Uint8Array.of(7, 0, 0, 0, 0, 0, 0, 0, 120),
    },
    { type: "closed", peer: endpoint.name },
  ]);
});

test("escapeText makes control and direction characters inert", () => {
  expect(escapeText("a\u001b[2J\n\u202eé")).toBe("a\\u{1b}[2J\\u{a}\\u{202e}é");
});
