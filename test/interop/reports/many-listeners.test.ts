// In UCX, two listeners of one process were handed the same request when clients came at once.
import { expect, test } from "vitest";
import { localWorker } from "../peer/local.js";
import { startNativePeer } from "../peer/start.js";
import { describeEachUcx } from "../support/describe-ucx.js";

const LISTENERS = 4;
/** A native client id belongs to a worker, so each of these makes a quarter of the native connections. */
const NATIVE_IDS = [1n, 2n, 3n, 4n];
const CONNECTIONS_PER_NATIVE = 25;
const UCXJS_CLIENTS = 100;
const CLIENTS = NATIVE_IDS.length * CONNECTIONS_PER_NATIVE + UCXJS_CLIENTS;

describeEachUcx("many-listeners", (ucx) => {
  test(`${CLIENTS} clients at once, half of them native, each reach their own listener once`, async () => {
    const [worker, otherWorker] = [await localWorker(), await localWorker()];
    const clientWorker = await localWorker({ transports: ["tcp"] });
    const listeners = await Promise.all(
      Array.from({ length: LISTENERS }, () => worker.listen({ port: 0 })),
    );
    const host = "127.0.0.1";
    // Each client says in its tag who it is and which port it dialled.
    const tagOf = (clientId: bigint, port: number) => (clientId << 16n) | BigInt(port);

    const nativeClients = NATIVE_IDS.flatMap((clientId, listener) => {
      const native = startNativePeer(ucx, { clientId });
      const { port } = listeners[listener]!;
      return Array.from({ length: CONNECTIONS_PER_NATIVE }, async () => {
        const { ep } = await native.call("connect", {
          host,
          port,
          errorMode: "peer",
          sendClientId: true,
        });
        await native.call("tagSend", { ep, tag: tagOf(clientId, port), size: 8, seed: 1 });
      });
    });
    const ucxjsClients = Array.from({ length: UCXJS_CLIENTS }, async (_, i) => {
      const [clientId, { port }] = [BigInt(100 + i), listeners[i % LISTENERS]!];
      const endpoint = await clientWorker.connect({ host, port, clientId });
      await endpoint.tagSend(tagOf(clientId, port), new Uint8Array(8));
    });

    const perListener = listeners.map(async (listener) => {
      const held = [];
      for await (const request of listener) {
        if (held.push({ request, port: listener.port }) === CLIENTS / LISTENERS) break;
      }
      return held;
    });
    const requests = (await Promise.all(perListener)).flat();
    const sockets = requests.map(({ request, port }) => `${request.clientAddress.port}>${port}`);
    expect(new Set(sockets).size).toBe(CLIENTS);

    const served = requests.reverse().map(async ({ request, port }, i) => {
      const endpoint = request.accept(i % 3 === 0 ? { worker: otherWorker } : {});
      expect(() => request.accept()).toThrow();
      expect(() => request.reject()).toThrow();
      expect((await endpoint.tagRecv(0, { mask: 0 })).tag).toBe(tagOf(request.clientId, port));
    });
    await Promise.all([...served, ...nativeClients, ...ucxjsClients]);
  });
});
