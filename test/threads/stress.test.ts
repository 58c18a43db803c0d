import { expect, test } from "vitest";
import { inThread } from "../support/elsewhere.js";

const MESSAGES = process.env.UCXJS_SLOW === "1" ? 10_000_000 : 240_000;

/**
 * Both threads send and check at once. Bursts end in a wait for the other side, so each keeps
 * falling asleep just as the other writes; a lost wake-up would leave both asleep for ever.
 */
async function exchange(ucx, { address, count, spinUs, ringBytes }, { tell }) {
  const worker = await ucx.createWorker({ transports: ["shm"], spinUs, shm: { ringBytes } });
  if (!address) tell(await worker.getAddress());
  const endpoint = await (address
    ? worker.connect({ address })
    : new Promise((resolve) => worker.onEndpoint(resolve)));
  const lengthOf = (index) => 4 + (index % 251 === 0 ? 300 : index % 23);
  const [outgoing, into] = [new Uint8Array(400), new Uint8Array(400)];
  const [outView, inView] = [new DataView(outgoing.buffer), new DataView(into.buffer)];
  let [sent, checked] = [0, 0];
  for (let burst = 0; checked < count; burst++) {
    for (const end = Math.min(count, sent + 1 + ((burst * burst) % 61)); sent < end; sent++) {
      outView.setUint32(0, sent);
      outgoing.fill(sent, 4, lengthOf(sent));
      await endpoint.tagSend(1, outgoing.subarray(0, lengthOf(sent)));
    }
    if (burst % 97 === 0) await endpoint.flush();
    for (; checked < sent; checked++) {
      const { data, length } = await worker.tagRecv(1, { into });
      const intact =
        length === lengthOf(checked) &&
        inView.getUint32(0) === checked &&
        data.every((byte, at) => at < 4 || byte === (checked & 0xff));
      if (!intact) throw new Error(`message ${checked} is damaged`);
    }
  }
  await worker.close();
  tell(checked);
}

// A ring's counters start one lap short of their wrap, so every run crosses it.
test.each([
  { spinUs: 0, ringBytes: 256 },
  { spinUs: 3, ringBytes: 128 },
])(
  "tiny rings lose no message and no wake-up: %o",
  async (options) => {
    const count = MESSAGES / 4;
    const first = inThread(exchange, { ...options, count });
    const second = inThread(exchange, { ...options, count, address: await first.heard() });
    expect(await Promise.all([first.heard(), second.heard()])).toEqual([count, count]);
  },
  900_000,
);

test("eight threads exchange with all the others, each pair in order", async () => {
  const threads = Array.from({ length: 8 }, () =>
    inThread(async (ucx, _, { tell, threads }) => {
      const worker = await ucx.createWorker();
      tell(await worker.getAddress());
      const others = await new Promise((resolve) => threads.parentPort.once("message", resolve));
      const endpoints = await Promise.all(others.map((address) => worker.connect({ address })));
      const inOrder = endpoints.map(async (endpoint) => {
        for (let index = 0; index < 1000; index++)
          void endpoint.tagSend(index, new Uint8Array(index));
        let next = 0;
        for await (const { length } of endpoint.tagMessages(0, { mask: 0 }))
          if (length !== next || ++next === 1000) break;
        await endpoint.flush();
        return next;
      });
      tell(await Promise.all(inOrder));
    }),
  );
  const addresses = await Promise.all(threads.map(({ heard }) => heard()));
  threads.forEach(({ thread }, index) => thread.postMessage(addresses.toSpliced(index, 1)));
  for (const { heard } of threads) expect(await heard()).toEqual(Array(7).fill(1000));
});
