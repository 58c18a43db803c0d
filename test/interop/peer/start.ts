// Starts peer processes for the running test, which ends them when it finishes.
import { onTestFailed, type TestContext } from "vitest";
import type { UcxInstallation } from "../support/installations.js";
import { type Host, hostsFor, LOOPBACK, startOn } from "../support/network.js";
import { nativePeerProgram, nodeProgram } from "../support/programs.js";
import { Peer } from "./peer.js";

export type Settings = Readonly<Record<string, string | undefined>>;

export interface PeerOptions {
  host?: Host;
  /** Environment variables; undefined removes one. */
  settings?: Settings;
  clientId?: bigint;
  deadlineMs?: number;
}

export function startNativePeer(ucx: UcxInstallation, options: PeerOptions = {}): Peer {
  const command = [nativePeerProgram(ucx), String(options.clientId ?? 0)];
  return startPeer("native", command, {
    ...options,
    settings: { ...ucx.env, ...options.settings },
  });
}

export function startUcxjsPeer(options: PeerOptions & { workerOptions?: object } = {}): Peer {
  const { workerOptions, clientId } = options;
  const argument = JSON.stringify({ workerOptions, clientId: clientId?.toString() });
  const program = nodeProgram("test/interop/peer/ucxjs/main.ts");
  return startPeer("ucxjs", [process.execPath, program, argument], options);
}

export interface PairOptions {
  ucx: UcxInstallation;
  client: Peer["kind"];
  hosts?: readonly [ucxjs: Host, native: Host];
  /** The native side's. */
  settings?: Settings;
  ucxjsSettings?: Settings;
  workerOptions?: object;
}

/** Starts a ucxjs peer and a native one, and returns the client first. */
export function startPair(context: TestContext, options: PairOptions): [Peer, Peer] {
  const { ucx, settings, ucxjsSettings, workerOptions, hosts = hostsFor(ucx, context) } = options;
  const ucxjs = startUcxjsPeer({ host: hosts[0], settings: ucxjsSettings, workerOptions });
  const native = startNativePeer(ucx, { host: hosts[1], settings });
  return options.client === "ucxjs" ? [ucxjs, native] : [native, ucxjs];
}

/** A native peer, or without `ucx` a ucxjs one. */
export function startEither(ucx: UcxInstallation | undefined, options?: PeerOptions): Peer {
  return ucx ? startNativePeer(ucx, options) : startUcxjsPeer(options);
}

function startPeer(kind: Peer["kind"], command: string[], options: PeerOptions): Peer {
  const { host = LOOPBACK, settings = {}, deadlineMs } = options;
  const family = host.ip.includes(":") ? { UCX_TCP_AF_PRIO: "inet6" } : {};
  const child = startOn(host, command, { env: { ...family, ...settings }, deadlineMs });
  const peer = new Peer(kind, child, host.ip);
  onTestFailed(() => console.error(`Log of the ${kind} peer:\n${peer.log}`));
  return peer;
}
