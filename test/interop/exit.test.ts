// process.exit() in a ucxjs client of real UCX.
import { once } from "node:events";
import { expect, test } from "vitest";
import { inProcess } from "../support/elsewhere.js";
import { portOf } from "./peer/link.js";
import { pattern } from "./peer/pattern.js";
import { startNativePeer } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { freePort } from "./support/processes.js";

const [COUNT, SIZE, SEED] = [3000, 1000, 1];

describeEachUcx("an exit", (ucx) => {
  test.each(["listener", "address"])("delivers the resolved sends, by %s", async (by) => {
    const native = startNativePeer(ucx);
    const target =
      by === "listener"
        ? { host: native.ip, port: await portOf(native) }
        : { address: (await native.call("address", {})).address };
    const client = inProcess(
      async (ucx, { target, record, count }) => {
        // With no deadline, the process ends only if the peer answers.
        const worker = await ucx.createWorker({ timeouts: { closeMs: Infinity } });
        const address = target.address && Buffer.from(target.address.slice("hex:".length), "hex");
        const endpoint = await worker.connect(address ? { address } : target);
        const data = Uint8Array.from(record);
        for (let tag = 0; tag < count; tag++) await endpoint.tagSend(tag, data);
        process.exit(7);
      },
      { target, record: [...pattern(SEED, SIZE)], count: COUNT },
    );
    if (by === "listener") await native.call("accept", { errorMode: "peer" });
    for (let tag = 0n; tag < COUNT; tag++) {
      const received = await native.call("tagRecv", { tag, size: SIZE, seed: SEED });
      expect(received).toEqual({ tag, length: SIZE });
    }
    expect(await client.exited).toBe(7);
  });

  // The lower data port dials the lane, and a native listener's answer depends on which that is.
  test.each(["native", "ucxjs"])("waits for a listener when %s dials the lane", async (dialler) => {
    const ports = [await freePort(), await freePort()].sort((a, b) => a - b);
    const [theirs, ours] = dialler === "native" ? ports : ports.reverse();
    const native = startNativePeer(ucx, { settings: { UCX_TCP_PORT_RANGE: `${theirs}` } });
    const client = inProcess(
      async (ucx, { target, portRange }, { tell }) => {
        const worker = await ucx.createWorker({ tcp: { portRange }, timeouts: { closeMs: 100 } });
        const endpoint = await worker.connect(target);
        await new Promise((resolve) => (process.once("SIGUSR2", resolve), tell("connected")));
        await endpoint.tagSend(1, new Uint8Array(8));
        process.exit(7);
      },
      { target: { host: native.ip, port: await portOf(native) }, portRange: [ours, ours] },
      "exec 2>&1",
    );
    await Promise.all([native.call("accept", { errorMode: "peer" }), client.heard()]);
    await native.child.freeze();
    let output = "";
    client.child.stdout.on("data", (chunk) => (output += chunk));
    client.child.kill("SIGUSR2");
    expect(await once(client.child, "close")).toEqual([7, null]);
    expect(output).toContain("the peer has read nothing for 100 ms");
  });
});
