// Peers that fall silent without their sockets closing, and peers that only seem to.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { type End, link } from "../peer/link.js";
import { exchange, SCENARIOS, STATUS } from "../peer/scenarios.js";
import { startEither, startPair, startUcxjsPeer } from "../peer/start.js";
import { describeEachUcx } from "../support/describe-ucx.js";
import { shareOf } from "../support/share.js";
import type { UcxInstallation } from "../support/installations.js";
import { createNetwork, type Host, LOOPBACK } from "../support/network.js";
import { within } from "../support/waiting.js";

const keepalive = { intervalMs: 50, timeoutMs: 600 };
/** For the command's round trip, and for timers on a busy machine. */
const ALLOWANCE_MS = 350;
const NOTICE_MS = keepalive.intervalMs + keepalive.timeoutMs + ALLOWANCE_MS;

async function connect(
  ucx: UcxInstallation | undefined,
  by: "listener" | "address",
  hosts: readonly [Host, Host] = [LOOPBACK, LOOPBACK],
) {
  const watcher = startUcxjsPeer({ host: hosts[0], workerOptions: { keepalive } });
  const ends = await link(watcher, startEither(ucx, { host: hosts[1] }), { by, errorMode: "peer" });
  await SCENARIOS.stream(...ends, [100]);
  return ends;
}

/** More than the sockets can hold, so that sending stalls. */
function flood({ peer, ep }: End) {
  return peer.call("streamSend", { ep, size: 32 << 20, seed: 1 });
}

async function expectTimeout(end: End, busy: boolean): Promise<void> {
  const { peer, ep } = end;
  const waiting = [peer.call("tagRecv", { ep, tag: 1n, size: 8, seed: 1 })];
  const outcomes = Promise.allSettled(busy ? [...waiting, flood(end)] : waiting);
  // Room in a full socket is a sign of life, and the kernel can find some well after the peer has stopped.
  if (busy) expect((await peer.call("silence", { ep })).ms).toBeLessThan(NOTICE_MS);
  const closed = await within(NOTICE_MS, "noticing the silence", peer.call("closed", { ep }));
  expect(closed).toEqual({ reason: STATUS.ENDPOINT_TIMEOUT });
  for (const outcome of await outcomes) {
    expect(outcome).toMatchObject({ reason: { status: STATUS.ENDPOINT_TIMEOUT } });
  }
}

const CASES = [
  { by: "listener", busy: true, state: "with data in flight" },
  { by: "address", busy: false, state: "idle" },
  { by: "listener", busy: false, state: "idle" },
  { by: "address", busy: true, state: "with data in flight" },
] as const;

const casesFor = (ucx?: UcxInstallation) => (ucx ? shareOf(ucx, CASES) : [...CASES]);

function stoppedPeers(ucx?: UcxInstallation): void {
  test.each(casesFor(ucx))("SIGSTOP is a timeout: by $by, $state", async ({ by, busy }) => {
    const [near, far] = await connect(ucx, by);
    await far.peer.child.freeze();
    await expectTimeout(near, busy);
  });

  test("no one is blamed for a short stop of the peer, or a long one of our own", async () => {
    const [near, far] = await connect(ucx, "listener");
    for (const [{ peer }, stopMs] of [
      [far, 5 * keepalive.intervalMs],
      [near, NOTICE_MS],
    ] as const) {
      await peer.child.freeze();
      await sleep(stopMs);
      peer.child.kill("SIGCONT");
      await exchange(near, far);
      await exchange(far, near);
    }
  });
}

function partitions(ucx?: UcxInstallation): void {
  test.for(casesFor(ucx))("is a timeout: by $by, $state", async ({ by, busy }, context) => {
    const network = createNetwork(context);
    const [near] = await connect(ucx, by, network.hosts);
    network.partition();
    await expectTimeout(near, busy);
  });
}

describe("a stopped ucxjs peer", () => stoppedPeers());
describeEachUcx("a stopped peer", stoppedPeers);
describe("a partition from a ucxjs peer", () => partitions());
describeEachUcx("a partition", partitions, { loopback: false });

describeEachUcx("native's own keepalive", (ucx) => {
  // Without the kernel's keepalive, native sends checks on listener connections too.
  const settings = { UCX_KEEPALIVE_INTERVAL: "20ms", UCX_TCP_KEEPIDLE: "inf" };

  test.for(["listener", "address"] as const)(
    "leaves an idle connection by %s alone",
    async (by, context) => {
      const peers = startPair(context, {
        ucx,
        client: "native",
        settings,
        workerOptions: { keepalive },
      });
      const [native, ucxjs] = await link(...peers, { by, errorMode: "peer" });
      await SCENARIOS.stream(native, ucxjs, [100]);
      await sleep(300);
      await SCENARIOS.stream(native, ucxjs, [100]);
      await SCENARIOS.stream(ucxjs, native, [100]);
      expect(native.peer.log + ucxjs.peer.log).toBe("");
    },
  );
});
