import { describe, expect, it } from "vitest";
import { pattern } from "../support/bytes.js";
import { createSimulation } from "../support/simulation/simulation.js";

/** Moves a large message, closes, and says when that was over and what it left. */
async function transfer(seed: number, extensions: boolean) {
  const simulation = createSimulation(seed);
  const client = await simulation.createWorker({ extensions });
  const server = await simulation.createWorker();
  const listener = await server.listen();
  const [endpoint] = await Promise.all([
    client.connect({ port: listener.port }),
    listener.accept(),
  ]);
  const sent = pattern(3_000_000);
  const [{ data }] = await Promise.all([server.tagRecv(1), endpoint.tagSend(1, sent)]);
  await Promise.all([client.close(), server.close()]);
  return {
    intact: Buffer.compare(data, sent) === 0,
    time: simulation.now,
    left: [client, server].map((worker) => simulation.resourcesOf(worker)),
  };
}

describe.each([true, false])("the simulated link, with extensions %s", (extensions) => {
  it("carries a message that is larger than its buffers, and is given back whole", async () => {
    const nothing = { timers: 0, sockets: 0, ports: 0 };
    expect(await transfer(1, extensions)).toMatchObject({ intact: true, left: [nothing, nothing] });
  });

  it("repeats a run for the same seed, and only for that", async () => {
    const { time } = await transfer(1, extensions);
    expect((await transfer(1, extensions)).time).toBe(time);
    expect((await transfer(2, extensions)).time).not.toBe(time);
  });
});
