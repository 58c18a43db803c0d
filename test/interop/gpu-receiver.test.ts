// A native receiver whose buffer is on a GPU, as far as it knows.
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect, onTestFinished, test } from "vitest";
import type { FrameEvent } from "../../src/index.js";
import { connectToPeer, localWorker } from "./peer/local.js";
import { pattern } from "./peer/pattern.js";
import { startNativePeer } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";

const message = { tag: 1n, size: 1_300_000, seed: 5 };
/** The other ways of receiving take a real GPU; test/reliability/parts.test.ts plays one of them. */
const WITHOUT_STAGING = { UCX_PROTO_ENABLE: "n", UCX_RNDV_SCHEME: "put_zcopy" };

describeEachUcx("a long message", (ucx) => {
  test.for(["host", "GPU"])(
    "into %s memory comes as a put only if it is the host's",
    async (memory) => {
      const gpu = memory === "GPU";
      const native = startNativePeer(ucx, { settings: gpu ? WITHOUT_STAGING : {} });
      const { endpoint } = await connectToPeer(await localWorker(), native, "none");
      const frames = new Set<string>();
      const onFrame = (event: unknown) => void frames.add((event as FrameEvent).name);
      subscribe("ucxjs:frame", onFrame);
      onTestFinished(() => void unsubscribe("ucxjs:frame", onFrame));

      const [{ length }] = await Promise.all([
        native.call("tagRecv", { ...message, gpu }),
        endpoint.tagSend(message.tag, pattern(message.seed, message.size)),
      ]);
      expect(length).toBe(message.size);
      expect([frames.has("RendezvousData"), frames.has("RendezvousWritten")]).toEqual([gpu, !gpu]);
    },
  );
});
