// A send that a close has to give up is heard of once: by its promise, by a close, or else by onWarning.
import { expect, test } from "vitest";
import { UcxError } from "../../src/index.js";
import { expectBytes, KIB, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";

const UNMATCHED = [
  { what: "tag message", call: "tagSend", send: (to, size) => to.tagSend(1, pattern(size)) },
  { what: "active message", call: "amSend", send: (to, size) => to.amSend(1, pattern(size)) },
  // MessagePack puts 5 bytes before a long string.
  {
    what: "object",
    call: "tagSend",
    send: (to, size) => to.tagSendObject(1, "x".repeat(size - 5)),
  },
];

const NO_ROOM = { maxUnexpectedBytes: 200_000, maxAmBacklogBytes: 200_000 };
const WINDOW = 64 * KIB;
const METERED = [
  { call: "tagSend", limit: "maxUnexpectedBytes", send: (to, data) => to.tagSend(1, data) },
  { call: "amSend", limit: "maxAmBacklogBytes", send: (to, data) => to.amSend(1, data) },
  { call: "streamSend", limit: "maxStreamBacklogBytes", send: (to, data) => to.streamSend(data) },
];

function expectDropped(warning, endpoint, call, bytes) {
  expect(warning).toBeInstanceOf(UcxError);
  expect(warning.code).toBe("UCS_ERR_CANCELED");
  expect(warning.message.slice(0, endpoint.name.length)).toBe(endpoint.name);
  for (const part of ["dropped", call, String(bytes)]) expect(warning.message).toContain(part);
}

describeLanes(
  "a close that gives up sends",
  ({ connect, native, oneWorker }) => {
    async function setUp(options = {}) {
      const warnings = [];
      const onWarning = (warning) => warnings.push(warning);
      return { ...(await connect({ limits: NO_ROOM, ...options, onWarning })), warnings };
    }

    if (!oneWorker) {
      test.each(UNMATCHED)("rejects worker.close() for an unmatched $what", async (kind) => {
        const { a, toB, warnings } = await setUp({ timeouts: { closeMs: 100 } });
        const sends = [kind.send(toB, 300_000), kind.send(toB, 400_000)];
        const { message } = await failure(a.close(), "UCS_ERR_TIMED_OUT");
        expect(message).toContain(`${kind.call} was waiting for a matching receive`);
        for (const send of sends) await failure(send, "UCS_ERR_TIMED_OUT");
        expect(warnings).toEqual([]);
      });
    }

    test("only rejects a send that the program waits for", async () => {
      const { toB, toA, announced, warnings } = await setUp();
      const failing = failure(toB.tagSend(1, pattern(300_000)));
      await announced();
      await Promise.all([toA.close(), failing, toB.closed]);
      expect(warnings).toEqual([]);
    });

    test.each(UNMATCHED)("warns of an unmatched $what when the receiver closes", async (kind) => {
      const { toB, toA, announced, warnings } = await setUp();
      const sending = kind.send(toB, 300_000);
      await announced();
      await toA.close();
      expect([await toB.closed, await toA.closed]).toEqual([{}, {}]);
      await failure(sending);
      expect(warnings).toHaveLength(1);
      expectDropped(warnings[0], toB, kind.call, 300_000);
    });

    test("rejects each side's close for its own when both close at once", async () => {
      const { toB, toA, warnings } = await setUp();
      const closeAndCheck = async (endpoint, size) => {
        const sending = endpoint.tagSend(1, pattern(size));
        expectDropped(await failure(endpoint.close()), endpoint, "tagSend", size);
        await failure(sending, "UCS_ERR_CANCELED");
        expect(await endpoint.closed).toEqual({});
      };
      await Promise.all([closeAndCheck(toB, 300_000), closeAndCheck(toA, 400_000)]);
      expect(warnings).toEqual([]);
    });

    if (!native) {
      test.each(METERED)(
        "warns of a $call without credit when the receiver closes",
        async (kind) => {
          const { toB, toA, warnings } = await setUp({ limits: { [kind.limit]: WINDOW } });
          await kind.send(toB, pattern(WINDOW));
          await toB.flush();
          const sends = [50_001, 50_002].map((size) => kind.send(toB, pattern(size)));
          await toA.close();
          expect([await toB.closed, await toA.closed]).toEqual([{}, {}]);
          for (const send of sends) await failure(send);
          expect(warnings).toHaveLength(1);
          expectDropped(warnings[0], toB, kind.call, 50_001);
        },
      );
    }

    test("is silent about a synchronous send whose data has arrived", async () => {
      const { a, b, toB, toA, warnings } = await setUp();
      const sending = toB.tagSend(1, pattern(100_000), { sync: true });
      await (oneWorker ? toB.flush().then(() => toA.close()) : a.close());
      await failure(sending, "UCS_ERR_CANCELED");
      await Promise.all([toB.closed, toA.closed]);
      expectBytes((await b.tagRecv(1)).data, pattern(100_000));
      expect(warnings).toEqual([]);
    });

    test.each(["a", "toB", "toA"])(
      "is silent about an aborted send (%s closes)",
      async (closer) => {
        const pair = await setUp();
        const controller = new AbortController();
        const sending = pair.toB.tagSend(1, pattern(300_000), { signal: controller.signal });
        await pair.announced();
        controller.abort();
        await expect(sending).rejects.toBe(controller.signal.reason);
        await pair[closer].close();
        expect([await pair.toB.closed, await pair.toA.closed]).toEqual([{}, {}]);
        expect(pair.warnings).toEqual([]);
      },
    );

    test.each(["a", "toB"])("is silent when it is forced (%s closes)", async (closer) => {
      const pair = await setUp();
      const sending = pair.toB.tagSend(1, pattern(300_000));
      await pair.toB.tagSend(2, text("arrived"));
      expect(textOf((await pair.b.tagRecv(2)).data)).toBe("arrived");
      await pair[closer].close({ force: true });
      await failure(sending, "UCS_ERR_CANCELED");
      await pair.toA.closed;
      expect(pair.warnings).toEqual([]);
    });
  },
  (lane) => !lane.name.includes("by address"),
);
