// What ucxjs/python puts on the wire and takes from it, against captures of the real libraries.
import { createHash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { listenPython } from "../../src/python.js";
import { multiHeaders } from "../../src/python/framing.js";
import { encodeTags } from "../../src/python/handshake.js";
import { expectBytes, MIB, pattern, text, textOf } from "../support/bytes.js";
import { testWorker } from "../support/lanes.js";
import { collect, failure, track } from "../support/outcomes.js";
import { joinBare, LIKE_PYTHON } from "./support.js";
import { GOODBYE, HANDSHAKES, MULTI_HEADERS, OBJECT, USER_TAGS } from "./vectors.js";

const [UCXX, , UCX_PY] = HANDSHAKES;
const word = (value) => BigUint64Array.of(BigInt(value));

describe("captures", () => {
  test.each(HANDSHAKES)("the handshake of $from", async (captured) => {
    expectBytes(encodeTags(captured), captured.record);
    const { peer, bare } = await joinBare(captured.record);
    expect(peer.library).toBe(captured.library);
    await peer.send(text("hi"));
    expect(textOf((await bare.tagRecv(captured.message)).data)).toBe("hi");

    const listener = await listenPython(await testWorker(), { library: captured.library });
    const client = await (await testWorker(LIKE_PYTHON)).connect({ port: listener.port });
    expect(await client.streamRecv()).toHaveLength(captured.record.length);
    await client.streamSend(captured.record);
    await (await listener.accept()).send(text("ho"));
    expect(textOf((await client.tagRecv(captured.message)).data)).toBe("ho");
  });

  test("user tags", async () => {
    const { peer, bare } = await joinBare(encodeTags({ message: USER_TAGS.messageTag }));
    for (const [tag, onTheWire] of USER_TAGS.onTheWire) {
      await peer.send([], { tag });
      expect((await bare.tagRecv(0, { mask: 0 })).tag).toBe(onTheWire);
    }
    await peer.send([], { tag: 7, forceTag: true });
    expect((await bare.tagRecv(0, { mask: 0 })).tag).toBe(7n);
  });

  test("send_obj", async () => {
    const { peer, bare, send } = await joinBare();
    await peer.sendObj([text("hel"), text("lo")]);
    for (const part of OBJECT) expectBytes((await bare.tagRecv(UCXX.message)).data, part);
    await Promise.all(OBJECT.map(send));
    expect(textOf(await peer.recvObj())).toBe("hello");
  });

  test.each(MULTI_HEADERS)("send_multi of $lengths.length parts", async ({ lengths, hashes }) => {
    const { peer, bare, send } = await joinBare();
    const parts = lengths.map((length, seed) => pattern(length, seed));
    void peer.sendMulti(parts);
    const next = async () => (await bare.tagRecv(UCXX.message)).data;
    const seen = await Promise.all([...hashes, ...parts].map(next));
    const sha1 = (bytes) => createHash("sha1").update(bytes).digest("hex");
    expect(seen.map(sha1)).toEqual([...hashes, ...parts.map(sha1)]);
    seen.forEach(send);
    expect((await peer.recvMulti()).map(sha1)).toEqual(parts.map(sha1));
  });

  test("an active message's header, and the goodbye to ucx-py", async () => {
    const { peer, bare, bareWorker } = await joinBare(UCX_PY.record);
    const messages = collect(1, (handler) => bareWorker.onAm(0, handler));
    await Promise.all([peer.send([]), peer.sendObj([]), peer.amSend([]), peer.close()]);
    expectBytes((await messages)[0].header, new Uint8Array(14));
    expectBytes((await bare.tagRecv(UCX_PY.control)).data, GOODBYE);
  });
});

describe("a reset", () => {
  test("is UCXX's ordinary end", async () => {
    const { peer, bare } = await joinBare();
    const waiting = peer.recvObj();
    await bare.close({ force: true });
    await failure(waiting, "UCS_ERR_CONNECTION_RESET");
    await peer.close();
    expect(await peer.closed).toEqual({});
  });

  test("fails no close that it crosses", async () => {
    const { peer, bare } = await joinBare();
    await Promise.all([bare.close({ force: true }), peer.close()]);
    expect(await peer.closed).toEqual({});
  });

  test.each([true, false])("is ucx-py's only after its goodbye: %s", async (saysGoodbye) => {
    const { peer, bare, answer } = await joinBare(UCX_PY.record);
    if (saysGoodbye) await bare.tagSend(answer.readBigUInt64LE(8), GOODBYE);
    await bare.flush();
    await bare.close({ force: true });
    const code = saysGoodbye ? undefined : "UCS_ERR_CONNECTION_RESET";
    expect((await peer.closed).error?.code).toBe(code);
  });

  test("is a failure in the middle of a message", async () => {
    const { peer, bare, send } = await joinBare();
    const cut = peer.recvMulti();
    await Promise.all([...multiHeaders([1, 1]).map(send), send(text("a")), bare.flush()]);
    await bare.close({ force: true });
    const error = await failure(cut, "UCS_ERR_CONNECTION_RESET");
    expect(error.message).toContain("left in the middle of a send_multi");
    expect(await peer.closed).toEqual({ error });
  });

  test.each(["peer", "worker"])(
    "fails the %s's later close, if a send may not have arrived",
    async (closer) => {
      const { worker, peer, bare } = await joinBare();
      // The send is still in the socket when the other side goes.
      const sent = peer.send(text("unread"));
      await Promise.all([bare.close({ force: true }), sent]);
      await expect.poll(() => peer.endpoint.state).toBe("closed");
      await failure({ peer, worker }[closer].close(), "UCS_ERR_CONNECTION_RESET");
      expect((await peer.closed).error?.code).toBe("UCS_ERR_CONNECTION_RESET");
    },
  );

  test("is ordinary straight after UCXX has read our last message", async () => {
    const { peer, bare } = await joinBare();
    const leaving = bare.tagRecv(UCXX.message).then(() => bare.close({ force: true }));
    await Promise.all([peer.send(text("last")), leaving]);
    await peer.close();
    expect(await peer.closed).toEqual({});
  });

  test.each(["send", "sendObj", "sendMulti", "amSend"])(
    "that fails a %s which nothing awaits is a warning",
    async (call) => {
      let onWarning;
      const warnings = collect(1, (handler) => (onWarning = handler));
      const { peer, bare } = await joinBare(UCXX.record, { onWarning });
      await bare.close({ force: true });
      await peer.closed;
      void peer[call]([text("lost")]);
      expect((await warnings)[0].code).toBe("UCS_ERR_CONNECTION_RESET");
    },
  );

  test("fails a close that had a send left", async () => {
    const { peer, bare } = await joinBare();
    void peer.sendObj(pattern(MIB));
    const closing = peer.close();
    await bare.tagRecv(UCXX.message);
    await bare.close({ force: true });
    await failure(closing, "UCS_ERR_CONNECTION_RESET");
  });
});

describe("an abort between the parts of a message", () => {
  test("leaves all of it for the next receive", async () => {
    const { peer, bare, send, worker } = await joinBare();
    const [header] = multiHeaders([1, 2, 3]);
    for (const part of [header, text("a"), text("bc")]) {
      const aborted = new AbortController();
      const receive = track(peer.recvMulti(aborted));
      await Promise.all([send(part), bare.flush()]);
      expect([receive.settled, worker.stats().unexpectedMessages]).toEqual([false, 0]);
      aborted.abort("stop");
      await expect(receive.promise).rejects.toBe("stop");
    }
    await Promise.all([text("def"), ...OBJECT].map(send));
    expect((await peer.recvMulti()).map(textOf)).toEqual(["a", "bc", "def"]);
    expect(textOf(await peer.recvObj())).toBe("hello");
  });

  test("leaves its parts for plain receives too", async () => {
    const { peer, bare, send } = await joinBare();
    const aborted = new AbortController();
    const receive = peer.recvObj(aborted);
    await Promise.all([send(OBJECT[0]), bare.flush()]);
    aborted.abort("stop");
    await expect(receive).rejects.toBe("stop");
    await send(OBJECT[1]);
    await failure(peer.recv({ into: new Uint8Array(7) }), "UCS_ERR_MESSAGE_TRUNCATED");
    expect(textOf(await peer.recv({ into: new Uint8Array(7) }))).toBe("hello");
  });
});

test.each(["recv", "recvObj"])(
  "a part that fails after an abort fails only one %s",
  async (call) => {
    const { peer, bare, send } = await joinBare(UCXX.record, { limits: { maxMessageBytes: 1000 } });
    const aborted = new AbortController();
    const receive = peer.recvObj(aborted);
    await Promise.all([send(OBJECT[0]), bare.flush()]);
    aborted.abort("stop");
    await expect(receive).rejects.toBe("stop");
    await Promise.all([pattern(1001), ...OBJECT].map(send));
    expectBytes(await peer.recv(), OBJECT[0]);
    await failure(peer[call](), "UCS_ERR_EXCEEDS_LIMIT");
    expect(textOf(await peer.recvObj())).toBe("hello");
  },
);

describe("bad input", () => {
  const damaged = (edits) => Object.assign(multiHeaders([1])[0]!, edits);
  const limits = { maxMessageBytes: MIB, maxUnexpectedMessages: 150 };

  test.each([
    ["an absurd length", "recvObj", [word(2n ** 63n)], /^UCS_ERR_IO_ERROR.*9223372036854775808/],
    ["a length over the limit", "recvObj", [word(MIB + 1)], /^UCS_ERR_EXCEEDS.*maxMessageBytes/],
    ["a wrong length", "recvObj", [word(3), text("ab")], /2 bytes, but its header announced 3/],
    ["101 parts in a header", "recvMulti", [damaged({ 1: 101 })], /has 101 parts/],
    ["a successor to a header with room", "recvMulti", [damaged({ 0: 1 })], /1 as its flag/],
    ["a short second header", "recvMulti", [damaged({ 0: 1, 1: 100 }), word(0)], /8 bytes instead/],
    ["parts over the limit", "recvMulti", multiHeaders([MIB, 1]), /maxMessageBytes/],
    ["too many parts", "recvMulti", multiHeaders(Array(151).fill(0)), /maxUnexpectedMessages/],
  ])("%s ends the connection", async (_, call, parts, message) => {
    const { peer, send } = await joinBare(UCXX.record, { limits });
    parts.forEach(send);
    const error = await failure(peer[call]());
    expect(`${error.code}: ${error.message}`).toMatch(message);
    expect(await peer.closed).toEqual({ error });
  });

  test("a message that is no header fails only its own call", async () => {
    const { peer, send } = await joinBare();
    await Promise.all([text("abc"), ...OBJECT].map(send));
    const error = await failure(peer.recvObj(), "UCS_ERR_IO_ERROR");
    expect(error.message).toContain("3 bytes, which is not from send_obj");
    expect(textOf(await peer.recvObj())).toBe("hello");
  });

  test("a control message that is no goodbye ends the connection", async () => {
    const { peer, bare, answer } = await joinBare(UCX_PY.record);
    await bare.tagSend(answer.readBigUInt64LE(8), word(2));
    expect((await peer.closed).error?.message).toContain("no goodbye");
  });

  test("a wrong checksum fails the connect", async () => {
    const error = await failure(joinBare(new Uint8Array(24)), "UCS_ERR_IO_ERROR");
    expect(error.message).toContain("neither UCXX nor ucx-py");
  });
});
