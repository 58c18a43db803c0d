import { describe, expect, it } from "vitest";
import { decodeAddress } from "../../src/wireup/address/decode-address.js";
import { encodeMagic } from "../../src/wireup/native/connection-packet.js";
import { expectBytes, KIB, MIB, pattern } from "../support/bytes.js";
import { failure } from "../support/outcomes.js";
import { dialRaw, NOTHING_HELD, PROTOCOLS, simulate, simulatedPair } from "./support.js";

const timeouts = { connectMs: 3000, handshakeMs: 1000, closeMs: 2000 };

/** Too little for a long message to be taken without its receive. */
const NO_ROOM = { maxUnexpectedBytes: KIB };

describe.each(PROTOCOLS)("in $name", ({ extensions }) => {
  async function twoWorkers() {
    const simulation = simulate();
    const [client, server] = await Promise.all(
      [0, 1].map(() => simulation.createWorker({ extensions, timeouts })),
    );
    return { simulation, client, server };
  }

  describe("connect gives up after timeouts.connectMs, and keeps nothing,", () => {
    it.each([
      { when: "a firewall drops the attempt", filtered: true, stage: "connecting" },
      { when: "nobody accepts", filtered: false, stage: "waiting to be accepted" },
    ])("when $when", async ({ filtered, stage }) => {
      const { simulation, client, server } = await twoWorkers();
      const { port } = await server.listen();
      if (filtered) simulation.network.filtered.add(port);
      const { message } = await failure(client.connect({ port }), "UCS_ERR_TIMED_OUT");
      expect(message).toContain(
        `${port}: timed out after 3000 ms (timeouts.connectMs) while ${stage}`,
      );
      expect(simulation.now).toBe(timeouts.connectMs);
      await simulation.sleep(1);
      expect(simulation.resourcesOf(client)).toEqual(NOTHING_HELD);
      expect(server.stats().pendingRequests).toBe(0);
    });

    it("when the worker at an address never answers", async () => {
      const { simulation, client, server } = await twoWorkers();
      const address = await server.getAddress();
      simulation.threadOf(server).freeze();
      const endpoint = await client.connect({ address });
      const operations = [endpoint.ready, endpoint.tagSend(1, pattern(8)), endpoint.flush()];
      for (const operation of operations) {
        const { message } = await failure(operation, "UCS_ERR_TIMED_OUT");
        expect(message).toContain(`data port 127.0.0.1:${decodeAddress(address).entries[0].port}`);
      }
      expect(simulation.now).toBe(timeouts.connectMs);
      await simulation.sleep(1);
      expect(simulation.resourcesOf(client)).toEqual(NOTHING_HELD);
    });
  });

  it.each([
    { port: "a listener", says: "nothing", bytes: new Uint8Array() },
    {
      port: "a listener",
      says: "half a request",
      bytes: Uint8Array.of(54, 0, 0, 0, 0, 0, 0, 0, 0),
    },
    { port: "a data port", says: "nothing", bytes: new Uint8Array() },
    { port: "a data port", says: "only the magic number", bytes: encodeMagic() },
  ])("$port drops a client that says $says after timeouts.handshakeMs", async ({ port, bytes }) => {
    const { simulation, server } = await twoWorkers();
    const door =
      port === "a listener"
        ? await server.listen()
        : decodeAddress(await server.getAddress()).entries[0];
    const stray = await dialRaw(simulation, door.port!);
    stray.write(bytes);
    await simulation.sleep(timeouts.handshakeMs - 1);
    expect(stray.ended).toBe(false);
    await simulation.sleep(2);
    expect(stray.ended).toBe(true);
    expect(simulation.resourcesOf(server)).toEqual({ ...NOTHING_HELD, ports: 1 });
    expect(server.stats()).toMatchObject({ endpoints: 0, pendingRequests: 0 });
  });

  describe("close", () => {
    const both = { extensions, timeouts };

    it("rejects after timeouts.closeMs if the peer does not confirm what was sent", async () => {
      const { simulation, a, toB, partition } = await simulatedPair({ both });
      partition();
      await toB.tagSend(1, pattern(8));
      const start = simulation.now;
      await failure(toB.close(), "UCS_ERR_TIMED_OUT");
      expect(simulation.now - start).toBeGreaterThanOrEqual(timeouts.closeMs);
      expect(simulation.now - start).toBeLessThanOrEqual(timeouts.closeMs * 1.25 + 1);
      await a.close();
      await simulation.sleep(0);
      expect(simulation.resourcesOf(a)).toEqual(NOTHING_HELD);
    });

    it("names a send that nobody matches, and rejects that too", async () => {
      const { toB } = await simulatedPair({ both, b: { limits: NO_ROOM } });
      const send = toB.tagSend(1, pattern(MIB));
      const { message } = await failure(toB.close(), "UCS_ERR_TIMED_OUT");
      expect(message).toContain("tagSend was waiting for a matching receive at the peer");
      await failure(send, "UCS_ERR_TIMED_OUT");
    });

    it("keeps its deadline when it starts before wireup, however often keepalive would probe", async () => {
      const simulation = simulate();
      const worker = await simulation.createWorker({ ...both, keepalive: { intervalMs: 100 } });
      const endpoint = await worker.connect({
        address: await (
          await simulation.createWorker({ limits: NO_ROOM })
        ).getAddress({ native: true }),
      });
      void endpoint.tagSend(1, pattern(MIB));
      await failure(endpoint.close(), "UCS_ERR_TIMED_OUT");
      expect(simulation.now).toBeLessThan(2 * timeouts.closeMs);
    });

    it("gives a slow transfer as long as it needs", async () => {
      const { simulation, b, toB } = await simulatedPair({ both, link: { bytesPerMs: 200 } });
      const received = b.tagRecv(1);
      await Promise.all([toB.tagSend(1, pattern(4 * MIB)), toB.close()]);
      expect(simulation.now).toBeGreaterThan(5 * timeouts.closeMs);
      expectBytes((await received).data, pattern(4 * MIB));
    });

    it("resolves within a second if a silent peer has everything already", async () => {
      const { simulation, toB, partition } = await simulatedPair({ both });
      await toB.tagSend(1, pattern(8));
      await toB.flush();
      partition();
      const start = simulation.now;
      await toB.close();
      expect(simulation.now - start).toBeLessThan(1000);
    });

    it("lets two peers close at once, each with a send that the other will not match", async () => {
      const { simulation, toA, toB } = await simulatedPair({ both: { ...both, limits: NO_ROOM } });
      const sends = [toA, toB].map((endpoint) => endpoint.tagSend(1, pattern(512 * KIB)));
      await Promise.allSettled([toA.close(), toB.close()]);
      for (const send of sends) await failure(send, "UCS_ERR_CANCELED");
      expect(simulation.now).toBeLessThan(timeouts.closeMs);
    });

    it("of a worker rejects at that deadline, and holds nothing afterwards", async () => {
      const { simulation, a, toB, partition } = await simulatedPair({ both });
      partition();
      await toB.tagSend(1, pattern(8));
      await failure(a.close(), "UCS_ERR_TIMED_OUT");
      expect(simulation.warnings).toEqual([]);
      await simulation.sleep(0);
      expect(simulation.resourcesOf(a)).toEqual(NOTHING_HELD);
    });
  });
});
