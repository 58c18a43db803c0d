// Every protocol against real UCX at its default settings, with every byte checked.
import { test } from "vitest";
import { ARRANGEMENTS, converse, converseWithNative, titleOf } from "./peer/conversation.js";
import { BOUNDARY_SIZES } from "./peer/sizes.js";
import { startNativePeer } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { shareOf } from "./support/share.js";
import { hostsFor } from "./support/network.js";

describeEachUcx(
  "every protocol",
  (ucx) => {
    test("the scenarios pass between two native peers", async (context) => {
      const [client, server] = hostsFor(ucx, context).map((host) => startNativePeer(ucx, { host }));
      await converse(client!, server!, { ucx, by: "listener", errorMode: "none" });
    });

    for (const arrangement of ARRANGEMENTS) {
      test(titleOf(arrangement), (context) => converseWithNative(context, { ...arrangement, ucx }));
    }

    for (const arrangement of shareOf(ucx, ARRANGEMENTS)) {
      test(`at each boundary size: ${titleOf(arrangement)}`, (context) =>
        converseWithNative(context, { ...arrangement, ucx, sizes: BOUNDARY_SIZES }));
    }
  },
  { loopback: false },
);
