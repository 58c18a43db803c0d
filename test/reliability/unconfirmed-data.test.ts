// An end is clean only if the peer has everything that was written.
import { describe, expect, it } from "vitest";
import { pattern } from "../support/bytes.js";
import { failure } from "../support/outcomes.js";
import { PROTOCOLS, simulatedPair } from "./support.js";

const DATA = pattern(8);

/** Each gives a write from `a`, and a way to see whether it has reached `b`. */
const WRITES = {
  tagSend: ({ b, toB }) => ({
    write: () => toB.tagSend(1, DATA),
    arrived: () => b.tagProbe(1) !== undefined,
  }),
  amSend: ({ b, toB }) => {
    let calls = 0;
    b.onAm(1, () => void calls++);
    return { write: () => toB.amSend(1, DATA), arrived: () => calls === 1 };
  },
  streamSend: ({ b, toB }) => ({
    write: () => toB.streamSend(DATA),
    arrived: () => b.stats().streamBacklogBytes === DATA.length,
  }),
  put: ({ b, toB }) => {
    const target = new Uint8Array(DATA.length);
    const remote = toB.remoteMemory(b.mapMemory(target));
    return { write: () => remote.put(0, DATA), arrived: () => Buffer.compare(target, DATA) === 0 };
  },
};

const LANES = [
  ...PROTOCOLS.map(({ name, extensions }) => ({ name, both: { extensions } })),
  { name: "shared memory", both: { transports: ["shm", "tcp"] as const } },
];

describe.each(LANES)("in $name", ({ both }) => {
  const cases = Object.keys(WRITES).flatMap((call) =>
    (["peer", "none"] as const).map((errorMode) => ({ call, errorMode })),
  );

  it.each(cases)(
    "a $call after a close that went unnoticed arrives, or is reported (error mode $errorMode)",
    async ({ call, errorMode }) => {
      const pair = await simulatedPair({ both, connect: { errorMode } });
      const { write, arrived } = WRITES[call](pair);
      const thread = pair.simulation.threadOf(pair.a);
      thread.freeze();
      await pair.toA.close();
      thread.thaw();
      await write();
      await pair.sleep(20);
      await pair.toB.close().catch(() => undefined);
      const { error } = await pair.toB.closed;
      if (!arrived()) expect(error?.code).toBe("UCS_ERR_CONNECTION_RESET");
    },
  );

  it.each(["the link is reset", "the peer closes by force"])(
    "worker.close() rejects if %s during its flush",
    async (event) => {
      const warnings = [];
      const a = { onWarning: (warning) => warnings.push(warning) };
      const { simulation, toA, toB, ...pair } = await simulatedPair({ both, a });
      simulation.threadOf(pair.b).freeze();
      await toB.tagSend(1, DATA);
      const closing = pair.a.close();
      await simulation.sleep(10);
      if (event === "the link is reset") for (const link of simulation.network.links) link.reset();
      else void toA.close({ force: true });
      expect((await failure(closing, "UCS_ERR_CONNECTION_RESET")).message).toContain(toB.name);
      expect(warnings).toEqual([]);
    },
  );

  if (both.extensions === false) return;

  it.each(Object.keys(WRITES))(
    "a %s that had arrived raises no alarm, though its sender was blocked for the whole close",
    async (call) => {
      const pair = await simulatedPair({ both });
      const { write, arrived } = WRITES[call](pair);
      await write();
      while (!arrived()) await pair.sleep(0.001);
      const thread = pair.simulation.threadOf(pair.a);
      thread.freeze();
      await pair.toA.close();
      thread.thaw();
      expect(await pair.toB.closed).toEqual({});
      await pair.a.close();
      expect(pair.simulation.warnings).toEqual([]);
    },
  );
});
