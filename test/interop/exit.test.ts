// process.exit() in a ucxjs client of real UCX.
import { expect, test } from "vitest";
import { inProcess } from "../support/elsewhere.js";
import { portOf } from "./peer/link.js";
import { pattern } from "./peer/pattern.js";
import { startNativePeer } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";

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
});
