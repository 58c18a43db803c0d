// Off loopback: between network namespaces, with ordinary addresses and routes.
import { describe, test } from "vitest";
import {
  converse,
  converseWithNative,
  PAIRWISE_ARRANGEMENTS,
  titleOf,
} from "./peer/conversation.js";
import { startUcxjsPeer } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { shareOf } from "./support/share.js";
import { createNetwork } from "./support/network.js";

const NETWORKS = [
  { title: "IPv4", family: 4, links: 1 },
  { title: "IPv6", family: 6, links: 1 },
  { title: "two devices on each side", family: 4, links: 2 },
];
const ONE_TO_TWO = { title: "two devices on the native side only", family: 4, links: 2 };

describeEachUcx(
  "between namespaces",
  (ucx) => {
    const cases = [...NETWORKS, ONE_TO_TWO].flatMap((network) =>
      PAIRWISE_ARRANGEMENTS.map((arrangement) => ({ network, arrangement })),
    );
    for (const { network, arrangement } of shareOf(ucx, cases)) {
      test(`${network.title}: ${titleOf(arrangement)}`, (context) => {
        const [first, second] = createNetwork(context, network).hosts;
        // The lower address dials a listener connection's lane. Here that is always the server.
        const [ours, native] = arrangement.client === "ucxjs" ? [second, first] : [first, second];
        const ucxjs = network === ONE_TO_TWO ? { ...ours, devices: "veth0" } : ours;
        return converseWithNative(context, { ...arrangement, ucx, hosts: [ucxjs, native] });
      });
    }
  },
  { loopback: false },
);

describe("two ucxjs peers between namespaces", () => {
  for (const by of ["listener", "address"] as const) {
    test.for(NETWORKS)(`by ${by}, $title`, (network, context) => {
      const [client, server] = createNetwork(context, network).hosts.map((host) =>
        startUcxjsPeer({ host }),
      );
      return converse(client!, server!, { by, errorMode: "peer" });
    });
  }
});
