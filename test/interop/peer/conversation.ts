// Every protocol in both directions over one connection, from its first message to its close.
import { expect, type TestContext } from "vitest";
import { isAtLeast, type UcxInstallation } from "../support/installations.js";
import { link, type LinkOptions } from "./link.js";
import type { Peer } from "./peer.js";
import { atomics, SCENARIOS } from "./scenarios.js";
import { CLASS_SIZES } from "./sizes.js";
import { type PairOptions, type Settings, startPair } from "./start.js";

export interface Conversation extends LinkOptions {
  /** The native side's release, if there is such a side. */
  ucx?: UcxInstallation;
  /** The native side's. */
  settings?: Settings;
  sizes?: readonly number[];
}

export interface Arrangement extends LinkOptions {
  client: Peer["kind"];
}

export const ARRANGEMENTS: readonly Arrangement[] = (["listener", "address"] as const).flatMap(
  (by) =>
    (["ucxjs", "native"] as const).flatMap((client) =>
      (["peer", "none"] as const).map((errorMode) => ({ by, client, errorMode })),
    ),
);

/** Half of them, with every pair of choices still met. */
export const PAIRWISE_ARRANGEMENTS: readonly Arrangement[] = [
  { by: "listener", client: "ucxjs", errorMode: "peer" },
  { by: "listener", client: "native", errorMode: "none" },
  { by: "address", client: "ucxjs", errorMode: "none" },
  { by: "address", client: "native", errorMode: "peer" },
];

export function titleOf({ by, client, errorMode }: Arrangement): string {
  return `${client} connects by ${by}, error mode ${errorMode}`;
}

/** Whether native UCX can start that scenario. It can be the other end of all of them. */
export function nativeCanStart(
  scenario: string,
  { ucx, errorMode, settings }: Omit<Conversation, "by">,
): boolean {
  const { version } = ucx!;
  const oldProtocols = settings?.UCX_PROTO_ENABLE === "n" || !isAtLeast(version, "1.16");
  // The new protocols have no atomics for peer error mode, and 1.22 has dropped the old put and get.
  if (scenario === "atomics") return oldProtocols || errorMode === "none";
  if (/^(put|get)/.test(scenario)) return !oldProtocols || !isAtLeast(version, "1.22");
  return true;
}

export async function converse(client: Peer, server: Peer, conversation: Conversation) {
  const { sizes = CLASS_SIZES } = conversation;
  const ends = await link(client, server, conversation);

  for (const [name, scenario] of Object.entries({ ...SCENARIOS, atomics })) {
    for (const [from, to] of [ends, [ends[1], ends[0]] as const]) {
      if (from.peer.kind === "native" && !nativeCanStart(name, conversation)) continue;
      await scenario(from, to, sizes).catch((cause) => {
        throw new Error(`${name}: failed from ${from.peer.kind} to ${to.peer.kind}`, { cause });
      });
    }
  }

  await client.call("close", { ep: ends[0].ep });
  for (const peer of [client, server]) expect(peer.log).toBe("");
  await client.finish();
  await server.finish();
}

export async function converseWithNative(
  context: TestContext,
  options: PairOptions & Conversation,
): Promise<void> {
  await converse(...startPair(context, options), options);
}
