// A connection that is on its way out is no partner for a new one between the same two workers.
import { describe, expect, it } from "vitest";
import { expectBytes, MIB, pattern, text, textOf } from "../support/bytes.js";
import { collect, track } from "../support/outcomes.js";
import { PROTOCOLS, simulate } from "./support.js";

const LANES = [
  ...PROTOCOLS.map(({ name, extensions }) => ({ name, options: { extensions } })),
  { name: "shared memory", options: { transports: ["shm" as const] } },
];

const CASES = ["lower", "higher"].flatMap((uuid) =>
  ["dialled", "was dialled"].map((role) => ({ uuid, role })),
);

describe.each(LANES)("in $name", ({ options }) => {
  describe.each(CASES)("a worker with the $uuid uuid that $role", ({ uuid, role }) => {
    /** `old` is the endpoint that `near` is about to close. */
    async function connected() {
      const simulation = simulate();
      const workers = await Promise.all([0, 1].map(() => simulation.createWorker(options)));
      workers.sort((x, y) => (x.info().uuid < y.info().uuid ? -1 : 1));
      const [near, far] = uuid === "lower" ? workers : workers.reverse();
      const [dialler, answerer] = role === "dialled" ? [near, far] : [far, near];
      await dialler.getAddress();
      const inbound = collect(1, (handler) => answerer.onEndpoint(handler));
      const dialled = await dialler.connect({ address: await answerer.getAddress() });
      // In UCX's protocol, a worker says who it is only for traffic that needs wireup.
      await dialled.streamSend(text("hello"));
      const [answered] = await inbound;
      await answered.streamRecv({ length: 5 });
      await simulation.sleep(10);

      const redial = async () => {
        const endpoint = await near.connect({ address: await far.getAddress() });
        const sending = track(endpoint.tagSend(2, text("new"), { sync: true }));
        const receiving = far.tagRecv(2);
        await simulation.sleep(100);
        expect(sending.settled, "sent at once").toBe(true);
        await Promise.all([endpoint.ready, sending.promise]);
        return [endpoint, (await receiving).endpoint];
      };
      return { simulation, far, old: role === "dialled" ? dialled : answered, redial };
    }

    async function expectWorking(ends) {
      for (const [from, to] of [ends, [...ends].reverse()]) {
        await from.streamSend(text("again"));
        expect(textOf(await to.streamRecv({ length: 5 }))).toBe("again");
      }
    }

    it("redials while its endpoint is closing, and the old message still arrives", async () => {
      const { simulation, far, old, redial } = await connected();
      const finishing = [old.tagSend(1, pattern(MIB)), old.close()];
      const ends = await redial();
      const message = await far.tagRecv(1);
      expectBytes(message.data, pattern(MIB));
      expect(message.endpoint === ends[1], "taken for the new endpoint's").toBe(false);
      await Promise.all(finishing);
      await simulation.sleep(1000);
      await expectWorking(ends);
      expect(simulation.warnings).toEqual([]);
    });

    it("redials just after a forced close, of which the peer has not heard", async () => {
      const { simulation, old, redial } = await connected();
      const repairs = simulation.network.links.map((link) => link.stall());
      void old.close({ force: true });
      void simulation.sleep(20).then(() => repairs.forEach((repair) => repair()));
      const ends = await redial();
      await simulation.sleep(1000);
      await expectWorking(ends);
    });
  });
});
