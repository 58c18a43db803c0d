// Records the captures anew: npx tsx test/interop/captures/record.ts [version ...]
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { fromBlob } from "../peer/commands.js";
import { type End, portOf } from "../peer/link.js";
import { Peer } from "../peer/peer.js";
import { ALL_VERSIONS, ensureUcx, type UcxInstallation } from "../support/installations.js";
import { freePort, start } from "../support/processes.js";
import { nativePeerProgram } from "../support/programs.js";
import { canUseLoopback } from "../support/versions.js";
import {
  type Capture,
  capturePath,
  CLIENT_ID,
  type Connection,
  RENDEZVOUS_THRESHOLD,
  SEGMENT_BYTES,
  type Side,
  TRAFFIC,
} from "./capture.js";

const RECORDER = fileURLToPath(new URL("record-sends.c", import.meta.url));
const host = "127.0.0.1";
const folder = mkdtempSync(join(tmpdir(), "ucxjs-captures-"));

function startRecorded(ucx: UcxInstallation, dataPort: number, settings: object) {
  const file = join(folder, `${dataPort}`);
  const env = { ...ucx.env, ...settings, UCX_TCP_PORT_RANGE: `${dataPort}`, RECORD_TO: file };
  const child = start(nativePeerProgram(ucx, RECORDER), [`${CLIENT_ID}`], { env });
  const peer = new Peer("native", child, host);

  async function readRecord(): Promise<Side> {
    const { address } = await peer.call("address", {});
    const sockets = new Map<string, string>();
    for (const [, socket, bytes] of readFileSync(file, "ascii").matchAll(/(\d+) (\w+)\n/g)) {
      sockets.set(socket!, (sockets.get(socket!) ?? "") + bytes);
    }
    const [control = "", lane = ""] = sockets.values();
    return {
      dataPort,
      workerAddress: Buffer.from(fromBlob(address)).toString("hex"),
      control,
      lane,
    };
  }
  return { peer, readRecord };
}

async function sendTraffic(client: End, server: End): Promise<void> {
  const { peer, ep } = client;
  for (const message of TRAFFIC.tags) {
    await Promise.all([
      peer.call("tagSend", { ...message, ep }),
      server.peer.call("tagRecv", message),
    ]);
  }
  for (const message of TRAFFIC.activeMessages) await peer.call("amSend", { ...message, ep });
  await peer.call("streamSend", { ...TRAFFIC.stream, ep });
  peer.call("tagSend", { ...TRAFFIC.rendezvous, ep }).catch(() => {});
  await server.peer.call("tagProbe", TRAFFIC.rendezvous);
}

async function recordConnection(ucx: UcxInstallation, format: "v1" | "v2"): Promise<Connection> {
  const errorMode = format === "v1" ? "peer" : "none";
  const settings = {
    UCX_ADDRESS_VERSION: format,
    UCX_TCP_TX_SEG_SIZE: `${SEGMENT_BYTES}`,
    UCX_TCP_RX_SEG_SIZE: `${SEGMENT_BYTES}`,
    UCX_RNDV_THRESH: `${RENDEZVOUS_THRESHOLD}`,
    // This skips the wireup messages, and with them the check that keeps 1.20 off loopback.
    UCX_CM_USE_ALL_DEVICES: canUseLoopback(ucx.version) ? "y" : "n",
  };
  // The lower port dials the lane: let that be the client.
  const ports = [await freePort(), await freePort()].sort((a, b) => a - b);
  const client = startRecorded(ucx, ports[0]!, settings);
  const server = startRecorded(ucx, ports[1]!, settings);

  const port = await portOf(server.peer);
  const near = await client.peer.call("connect", { host, port, errorMode, sendClientId: true });
  const far = await server.peer.call("accept", { errorMode });
  await client.peer.call("flush", near);
  if (format === "v1") await sendTraffic({ ...client, ...near }, { ...server, ...far });

  const connection = { client: await client.readRecord(), server: await server.readRecord() };
  await Promise.all([client.peer.child.stop(), server.peer.child.stop()]);
  return connection;
}

async function recordFullAddress(ucx: UcxInstallation): Promise<string> {
  const { peer, readRecord } = startRecorded(ucx, await freePort(), {
    UCX_TLS: "self,sysv,posix,tcp",
  });
  const { workerAddress } = await readRecord();
  await peer.finish();
  return workerAddress;
}

for (const version of process.argv.length > 2 ? process.argv.slice(2) : ALL_VERSIONS) {
  const ucx = await ensureUcx(version);
  const capture: Capture = {
    v1: await recordConnection(ucx, "v1"),
    v2: await recordConnection(ucx, "v2"),
    fullAddress: await recordFullAddress(ucx),
  };
  writeFileSync(capturePath(version), `${JSON.stringify(capture, null, 2)}\n`);
}
rmSync(folder, { recursive: true });
