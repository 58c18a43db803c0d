// Native pairs endpoints by their serial numbers, so it has to accept the one that a redial gives.
import { expect, test } from "vitest";
import { collect } from "../support/outcomes.js";
import { fromBlob, toBlob } from "./peer/commands.js";
import { localWorker } from "./peer/local.js";
import { pattern } from "./peer/pattern.js";
import { startNativePeer } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";

describeEachUcx("redialling by address", (ucx) => {
  test.for(["peer", "none"] as const)(
    "we close the endpoint that native dialled, and dial native, error mode %s",
    async (errorMode) => {
      const [worker, native] = [await localWorker(), startNativePeer(ucx)];
      const inbound = collect(1, (handler) => worker.onEndpoint(handler));
      const { ep } = await native.call("connectAddress", {
        address: toBlob(await worker.getAddress({ native: true })),
        errorMode,
      });
      await native.call("streamSend", { ep, size: 100, seed: 1 });
      const [old] = await inbound;
      await old.streamRecv({ length: 100 });
      const address = fromBlob((await native.call("address", {})).address);

      const closing = old.close();
      const endpoint = await worker.connect({ address, errorMode });
      // Both a synchronous send and a rendezvous need native to know the new endpoint.
      for (const size of [8, 1_200_003]) {
        const [received] = await Promise.all([
          native.call("tagRecv", { tag: 1n, size, seed: 2 }),
          endpoint.tagSend(1, pattern(2, size), { sync: true }),
        ]);
        expect(received).toEqual({ tag: 1n, length: size });
      }
      await closing;
      await endpoint.close();
    },
  );
});
