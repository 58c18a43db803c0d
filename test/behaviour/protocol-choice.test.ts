import { expect, test } from "vitest";
import { expectBytes, pattern } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { collect, track } from "../support/outcomes.js";

const DATA = pattern(5000);
const limits = { maxUnexpectedBytes: 1000, maxAmBacklogBytes: 1000 };

const RECEIVES = {
  tagSend: (worker) => worker.tagRecv(1),
  amSend: async (worker) => (await collect(1, (handler) => worker.onAm(1, handler)))[0],
};

describeLanes(
  "a message longer than the peer's whole backlog limit",
  ({ connect }) => {
    test.each(Object.keys(RECEIVES))("waits for its match in any form of %s", async (call) => {
      for (const data of [DATA, DATA.buffer, [DATA], [DATA.subarray(0, 9), DATA.subarray(9)]]) {
        const { b, toB, announced } = await connect({ limits });
        const sending = track(toB[call](1, data));
        await announced();
        expect(sending.settled).toBe(false);
        expect(b.stats()).toMatchObject({ unexpectedBytes: 0, amBacklogBytes: 0 });
        expectBytes((await RECEIVES[call](b)).data, DATA);
        await sending.promise;
      }
    });
  },
  (lane) => !lane.native && !lane.name.includes("by address"),
);

describeLanes("tagSend's protocol", ({ connect }) => {
  test("makes a long message go without its receive, and a short one wait for it", async () => {
    const { b, toB, announced } = await connect({ rendezvousThreshold: 1000 });
    await toB.tagSend(1, DATA, { protocol: "eager" });
    const short = track(toB.tagSend(1, pattern(8), { protocol: "rendezvous" }));
    await announced();
    expect(short.settled).toBe(false);
    expectBytes((await b.tagRecv(1)).data, DATA);
    expectBytes((await b.tagRecv(1)).data, pattern(8));
    await expect(toB.tagSend(1, DATA, { protocol: "fast" })).rejects.toThrow("protocol must be");
  });
});
