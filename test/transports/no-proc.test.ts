// Workers on a host like macOS or Windows: no /proc, another name for loopback, no descriptors.
import { describe, expect, onTestFinished, test } from "vitest";
import { nodeServices, threadLoop } from "../../src/platform/node-platform.js";
import { readHostIdentity, type Host } from "../../src/transports/socket/host.js";
import { Refs } from "../../src/base/refs.js";
import { TcpNetwork } from "../../src/transports/tcp/tcp-network.js";
import { resolveSettings, type WorkerOptions } from "../../src/worker/options.js";
import { Worker } from "../../src/worker/worker.js";
import { expectBytes, MIB, pattern } from "../support/bytes.js";
import { joinByAddress, joinByListener } from "../support/lanes.js";

function workerOn(loopback: string, options: WorkerOptions): Worker {
  const host: Host = {
    identity: () => readHostIdentity("/no/such/proc"),
    devices: () => [{ name: loopback, host: "127.0.0.1", prefixLength: 8, bridge: false }],
  };
  const settings = resolveSettings(options);
  const network = new TcpNetwork({
    ...settings.tcp,
    spinUs: 0,
    loop: threadLoop(),
    refs: new Refs(threadLoop(), () => {}),
    host,
  });
  const openTransports = () => [{ network }];
  const worker = new Worker({ ...nodeServices(), openTransports }, settings, options);
  onTestFinished(() => worker.close({ force: true }));
  return worker;
}

describe.each([
  ["macOS", "lo0", { devices: ["lo"] }],
  ["Windows", "Loopback Pseudo-Interface 1", { tcp: { useDescriptors: false } }],
])("two workers as on %s", (_, loopback, options) => {
  test.each([
    ["a listener", joinByListener],
    ["addresses", joinByAddress],
  ])("connect through %s, and exchange messages", async (_, join) => {
    const [toB, toA] = await join(workerOn(loopback, options), workerOn(loopback, options));
    for (const data of [pattern(8, 1), pattern(2 * MIB, 2)]) {
      const [message] = await Promise.all([toA.tagRecv(1), toB.tagSend(1, data)]);
      expectBytes(message.data, data);
    }
    expect(toB.lanes).toMatchObject([{ transport: "tcp", device: loopback }]);
    await toB.close();
    expect(await toA.closed).toEqual({});
  });
});
