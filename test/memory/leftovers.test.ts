// What is left of peers that have gone, and of sends that were given up.
import { expect, test } from "vitest";
import { MIB } from "../support/bytes.js";
import { measured } from "./support.js";

test("uploads that the server turns down never count against later clients", async () => {
  const child = measured(async (ucx, _, { tell, retained }) => {
    const options = { transports: ["tcp"], onWarning() {} };
    const server = await ucx.createWorker({ ...options, limits: { maxDepartedBytes: 4 << 20 } });
    const client = await ucx.createWorker(options);
    const listener = await server.listen();
    const upload = new Uint8Array(2 << 20);
    const before = await retained();
    for (let count = 0; count < 30; count++) {
      const [near, far] = await Promise.all([
        client.connect({ port: listener.port }),
        listener.accept(),
      ]);
      await near.streamSend(upload);
      await near.flush();
      await far.streamRecv({ length: 16 });
      await far.close();
    }
    tell((await retained()) - before);
  });
  expect(await child.heard()).toBeLessThan(12 * MIB);
});

test("close({ discard: true }) lets go of every kind of backlog, though the endpoint is kept", async () => {
  const child = measured(async (ucx, _, { tell, retained }) => {
    const [a, b] = await Promise.all([0, 1].map(() => ucx.createWorker({ transports: ["tcp"] })));
    const listener = await b.listen();
    const [near, far] = await Promise.all([a.connect({ port: listener.port }), listener.accept()]);
    const data = new Uint8Array(100_000);
    const before = await retained();
    for (let count = 0; count < 150; count++)
      await Promise.all([
        near.tagSend(count, data),
        near.amSend(1, data.subarray(0, 60_000)),
        near.streamSend(data),
      ]);
    await near.close();
    const held = (await retained()) - before;
    await far.close({ discard: true });
    tell({
      held,
      left: (await retained()) - before,
      read: await far.streamRecv(),
      found: b.tagProbe(0, { mask: 0 }) ?? null,
    });
  });
  const { held, left, ...reads } = await child.heard();
  expect(held).toBeGreaterThan(35 * MIB);
  expect(left).toBeLessThan(8 * MIB);
  expect(reads).toEqual({ read: null, found: null });
});

test.each([
  { peer: "a ucxjs peer", extensions: true, most: 2 * MIB },
  { peer: "a native peer", extensions: false, most: 34 * MIB },
])("sends to $peer that time out before their match keep little", async ({ extensions, most }) => {
  const child = measured(
    async (ucx, { extensions }, { tell, retained }) => {
      const options = { extensions, transports: ["tcp"], limits: { maxAbortedBytes: 32 << 20 } };
      const [a, b] = await Promise.all([0, 1].map(() => ucx.createWorker(options)));
      const listener = await b.listen();
      const [near] = await Promise.all([a.connect({ port: listener.port }), listener.accept()]);
      const data = new Uint8Array(4 << 20);
      await near.flush();
      const before = await retained();
      for (let count = 0; count < 60; count++)
        await near.tagSend(1, data, { signal: AbortSignal.timeout(1) }).catch(() => {});
      // The last one's copy lasts until the peer has answered its withdrawal.
      await near.flush();
      tell({ grown: (await retained()) - before, state: near.state });
    },
    { extensions },
  );
  const { grown, state } = await child.heard();
  expect(grown).toBeLessThan(most);
  expect(state).toBe("open");
});

test("connections between threads leave no rings to pile up", async () => {
  const child = measured(async (ucx, _, { tell }) => {
    const [a, b] = await Promise.all([0, 1].map(() => ucx.createWorker()));
    b.onTag(1, ({ data, endpoint }) => endpoint.tagSend(1, data));
    const address = await b.getAddress();
    let most = 0;
    const visit = async () => {
      for (let count = 0; count < 20; count++) {
        const endpoint = await a.connect({ address });
        await Promise.all([endpoint.tagSend(1, new Uint8Array(8)), endpoint.tagRecv(1)]);
        await endpoint.close();
        most = Math.max(most, process.memoryUsage().arrayBuffers);
      }
    };
    await Promise.all(Array.from({ length: 16 }, visit));
    tell(most);
  });
  expect(await child.heard()).toBeLessThan(160 * MIB);
});

test("shared regions do not cost once more for each idle peer", async () => {
  const child = measured(async (ucx, _, { tell, retained }) => {
    const owner = await ucx.createWorker();
    const address = await owner.getAddress();
    const join = async () => {
      const endpoint = await (await ucx.createWorker()).connect({ address });
      await endpoint.ready;
      await endpoint.flush();
    };
    for (let count = 0; count < 16; count++) await join();
    const before = await retained();
    for (let count = 0; count < 2000; count++) owner.mapMemory(new SharedArrayBuffer(64));
    await new Promise((resolve) => setTimeout(resolve, 100));
    const mapped = await retained();
    for (let count = 0; count < 16; count++) await join();
    const heap = (await retained()) - mapped - 16 * 2 * 2 ** 20;
    tell(mapped - before + Math.max(0, heap));
  });
  expect(await child.heard()).toBeLessThan(8 * MIB);
});

test.each([false, true])(
  "a long array in an object is copied once a side, richTypes %s",
  async (richTypes) => {
    const child = measured(
      async (ucx, options, { tell, retained }) => {
        const worker = await ucx.createWorker();
        const endpoint = await worker.connect({ address: await worker.getAddress() });
        const array = new Float64Array(8 << 20).map((_, index) => index);
        const [before, peakBefore] = [await retained(), process.resourceUsage().maxRSS];
        const exchange = async () => {
          void endpoint.tagSendObject(1, { odd: "x", array, after: 1 }, options);
          const { array: copy, after } = (await worker.tagRecvObject(1, options)).value;
          const bytesOf = (view) => Buffer.from(view.buffer, view.byteOffset, view.byteLength);
          return after === 1 && bytesOf(copy).equals(bytesOf(array)) && copy.constructor.name;
        };
        const arrived = await exchange();
        const peak = (process.resourceUsage().maxRSS - peakBefore) * 1024;
        tell({ arrived, peak, kept: (await retained()) - before, length: array.length });
      },
      { richTypes },
    );
    const { arrived, peak, kept } = await child.heard();
    expect(arrived).toBe(richTypes ? "Float64Array" : "Uint8Array");
    expect(peak).toBeLessThan(224 * MIB);
    expect(kept).toBeLessThan(4 * MIB);
  },
);
