// Kills peer after peer in mid-traffic, while one ucxjs process lives through it all.
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect, onTestFailed, vi } from "vitest";
import { nativeCanStart } from "../peer/conversation.js";
import { link } from "../peer/link.js";
import type { Peer, PeerError } from "../peer/peer.js";
import { exchange } from "../peer/scenarios.js";
import { startEither, startUcxjsPeer } from "../peer/start.js";
import type { UcxInstallation } from "../support/installations.js";
import { TRAFFIC } from "./traffic.js";

const NOTICE_MS = 1000;
const OPERATIONS_IN_FLIGHT = 3;
export const PROTOCOLS = Object.keys(TRAFFIC);

const circumstances = fc.record({
  by: fc.constantFrom("listener" as const, "address" as const),
  victimConnects: fc.boolean(),
  delayMs: fc.integer({ min: 0, max: 30 }),
});

/**
 * Goes through the protocols in turn, each in both directions. The victims are native peers, or
 * ucxjs ones without `ucx`. UCXJS_SEED picks other moments.
 */
export async function killRepeatedly(
  kills: number,
  protocols: string[],
  ucx?: UcxInstallation,
): Promise<void> {
  const seed = Number(process.env.UCXJS_SEED ?? 1);
  const survivor = startUcxjsPeer({ deadlineMs: 20_000 + kills * NOTICE_MS });
  let current: object;
  onTestFailed(() => console.error("Failed at", { seed, ...current }));

  const samples = fc.sample(fc.noBias(circumstances), { seed, numRuns: kills });
  for (const [i, { by, victimConnects, delayMs }] of samples.entries()) {
    const protocol = protocols[Math.floor(i / 2) % protocols.length]!;
    const victimSends =
      i % 2 === 1 && (!ucx || nativeCanStart(protocol, { ucx, errorMode: "peer" }));
    current = { kill: i, protocol, victimSends, by, victimConnects, delayMs };

    const victim = startEither(ucx);
    const [near, far] = victimConnects
      ? (await link(victim, survivor, { by, errorMode: "peer" })).reverse()
      : await link(survivor, victim, { by, errorMode: "peer" });
    // Until a first message, an endpoint made from an address has no connection to lose.
    await exchange(near!, far!);
    const step = await (victimSends
      ? TRAFFIC[protocol]!(far!, near!)
      : TRAFFIC[protocol]!(near!, far!));

    const failures: PeerError[] = [];
    for (let n = 0; n < OPERATIONS_IN_FLIGHT; n++) void repeat(step, victim, failures);
    const closed = survivor.call("closed", { ep: near!.ep });
    await sleep(delayMs);
    expect(failures).toEqual([]);
    await victim.child.stop();

    await vi.waitFor(() => expect(tiedToPeer(survivor)).toEqual([]), {
      timeout: NOTICE_MS,
      interval: 2,
    });
    expect((await closed).reason).toBeLessThan(0);
    // Wrong bytes, a crash and an exception that is no UcxError all come without a status.
    const ours = failures.filter(({ pid }) => pid === survivor.child.process.pid);
    expect(ours.filter(({ status }) => status === undefined)).toEqual([]);
  }

  await exchange(...(await link(survivor, startEither(ucx))));
  expect(survivor.log).toBe("");
  await survivor.finish();
}

async function repeat(step: () => Promise<unknown>[], victim: Peer, failures: PeerError[]) {
  while (victim.child.isRunning && failures.length === 0) {
    await Promise.all(step().map((command) => command.catch((error) => failures.push(error))));
  }
}

function tiedToPeer(survivor: Peer): string[] {
  return survivor.pending.filter((line) => !line.includes("command=amRecv"));
}
