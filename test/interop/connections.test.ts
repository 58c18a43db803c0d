// Making and ending connections with real UCX.
import { expect, test } from "vitest";
import { PLAIN_AM_ID } from "./peer/commands.js";
import {
  ARRANGEMENTS,
  converseWithNative,
  PAIRWISE_ARRANGEMENTS,
  titleOf,
} from "./peer/conversation.js";
import { byAddress, link, portOf } from "./peer/link.js";
import { exchange, newSeed, SCENARIOS, STATUS } from "./peer/scenarios.js";
import { CLASS_SIZES } from "./peer/sizes.js";
import { startNativePeer, startPair, startUcxjsPeer } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { shareOf } from "./support/share.js";
import { isAtLeast } from "./support/installations.js";
import { LOOPBACK_V6 } from "./support/network.js";

const KINDS = ["ucxjs", "native"] as const;
const errorMode = "peer";

describeEachUcx("connecting", (ucx) => {
  // Earlier releases do not use ::1. They meet IPv6 between namespaces.
  for (const arrangement of isAtLeast(ucx.version, "1.14") ? PAIRWISE_ARRANGEMENTS : []) {
    test(`over IPv6: ${titleOf(arrangement)}`, (context) =>
      converseWithNative(context, { ...arrangement, ucx, hosts: [LOOPBACK_V6, LOOPBACK_V6] }));
  }

  for (const kind of KINDS) {
    test(`a ${kind} client's id and address reach the listener`, async () => {
      const clientId = 0xfeed_0123_4567_89abn;
      const peers = [startUcxjsPeer({ clientId }), startNativePeer(ucx, { clientId })] as const;
      const [client, server] = kind === "ucxjs" ? peers : [peers[1], peers[0]];
      const target = { host: server.ip, port: await portOf(server), errorMode } as const;
      const [accepted] = await Promise.all([
        server.call("accept", { errorMode }),
        client.call("connect", { ...target, sendClientId: true }),
      ]);
      expect(accepted).toMatchObject({ clientId, clientHost: "127.0.0.1" });
    });

    test(`a ${kind} client is rejected, and then accepted`, async (context) => {
      const [client, server] = startPair(context, { ucx, client: kind });
      const target = { host: server.ip, port: await portOf(server), errorMode } as const;
      const [status] = await Promise.all([
        client.call("connect", target).then(
          async (endpoint) => (await client.call("closed", endpoint)).reason,
          (error) => error.status,
        ),
        server.call("reject", {}),
      ]);
      expect(status).toBe(STATUS.REJECTED);
      await exchange(...(await link(client, server)));
    });

    test(`${kind} alone connects by address, and is answered on the reply endpoint`, async (context) => {
      const [client, server] = startPair(context, { ucx, client: kind });
      const near = await byAddress(client, server, errorMode);
      const message = { id: PLAIN_AM_ID, size: 100, seed: newSeed() };
      const [{ replyEp }] = await Promise.all([
        server.call("amRecv", message),
        client.call("amSend", { ...message, ep: near.ep, reply: true }),
      ]);
      const far = { peer: server, ep: replyEp };
      await SCENARIOS["am, with header and reply"](far, near, CLASS_SIZES);
      await SCENARIOS["tag, synchronous"](far, near, CLASS_SIZES);
    });
  }

  for (const arrangement of shareOf(ucx, ARRANGEMENTS)) {
    // Which side dials depends on which has the lower port, so fresh workers vary that too.
    test(`several connections, used at once by both sides: ${titleOf(arrangement)}`, async (context) => {
      const [client, server] = startPair(context, { ...arrangement, ucx });
      const traffic = [];
      for (let i = 0; i < 4; i++) {
        const [near, far] = await link(client, server, arrangement);
        traffic.push(SCENARIOS.stream(near, far, [4000]), SCENARIOS.stream(far, near, [100_000]));
      }
      await Promise.all(traffic);
      expect(client.log + server.log).toBe("");
    });
  }
});
