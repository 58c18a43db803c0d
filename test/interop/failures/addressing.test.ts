// Networks in which the obvious address or port is not the one that works.
import { once } from "node:events";
import { createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { byAddress, link, portOf } from "../peer/link.js";
import { localWorker } from "../peer/local.js";
import { exchange, STATUS } from "../peer/scenarios.js";
import { startNativePeer, startUcxjsPeer } from "../peer/start.js";
import { describeEachUcx } from "../support/describe-ucx.js";
import { forwardTo } from "../support/forwarder.js";
import { createNetwork, createRoutedNetwork } from "../support/network.js";
import { freePort } from "../support/processes.js";

const errorMode = "peer";
const message = { tag: 1n, size: 8, seed: 1 };

describeEachUcx("addressing", (ucx) => {
  test("localhost reaches a native listener that has only IPv4", async () => {
    const [worker, native] = [await localWorker(), startNativePeer(ucx)];
    const [endpoint, { ep }] = await Promise.all([
      worker.connect({ host: "localhost", port: await portOf(native) }),
      native.call("accept", { errorMode }),
    ]);
    await native.call("tagSend", { ...message, ep });
    expect((await endpoint.tagRecv(1)).length).toBe(8);
  });

  test("a native client through a forwarder works when it can reach the data port", async () => {
    const [native, ucxjs] = [startNativePeer(ucx), startUcxjsPeer()];
    const port = await forwardTo(await portOf(ucxjs));
    const [near, far] = await Promise.all([
      native.call("connect", { host: "127.0.0.1", port, errorMode }),
      ucxjs.call("accept", { errorMode }),
    ]);
    await exchange({ peer: native, ...near }, { peer: ucxjs, ...far });
  });

  test("a full port range is a clear error", async () => {
    const port = await freePort();
    const occupant = createServer().listen(port, "127.0.0.1");
    onTestFinished(() => void occupant.close());
    await once(occupant, "listening");
    const worker = await localWorker({ tcp: { portRange: [port, port] } });
    const target = { host: "127.0.0.1", port: await portOf(startNativePeer(ucx)) };
    await expect(worker.connect(target)).rejects.toThrow(`from ${port} to ${port} is taken`);
  });
});

describeEachUcx(
  "addressing between namespaces",
  (ucx) => {
    // The side with the lower address dials the lane, so each order is a case of its own.
    test.for([
      { dialler: "ucxjs", ours: 0, status: STATUS.UNREACHABLE },
      { dialler: "native", ours: 1, status: STATUS.REJECTED },
    ])(
      "with only the listener's port open, and $dialler dialling, connect names the address",
      async ({ ours, status }, context) => {
        const network = createNetwork(context);
        const ucxjs = startUcxjsPeer({ host: network.hosts[ours] });
        const native = startNativePeer(ucx, { host: network.hosts[1 - ours] });
        const port = await portOf(native);
        network.allowOnlyPorts(port);

        native.call("accept", { errorMode }).catch(() => {});
        await expect(
          ucxjs.call("connect", { host: native.ip, port, errorMode }),
        ).rejects.toMatchObject({
          status,
          message: expect.stringMatching(/data port.*10\.77\.0\.2:\d+/),
        });
      },
    );

    test("a firewall that drops native's dial in silence has connect name our data port", async (context) => {
      const network = createNetwork(context);
      const workerOptions = { tcp: { portRange: [40_000, 40_000] }, timeouts: { connectMs: 500 } };
      const ucxjs = startUcxjsPeer({ host: network.hosts[1], workerOptions });
      const native = startNativePeer(ucx, { host: network.hosts[0] });
      const port = await portOf(native);
      network.dropPort(40_000);

      native.call("accept", { errorMode }).catch(() => {});
      await expect(ucxjs.call("connect", { host: native.ip, port, errorMode })).rejects.toThrow(
        "our data port 10.77.0.2:40000",
      );
    });

    test.for([{ published: false }, { published: true }])(
      "native is offered the address that its route leads to (published: $published)",
      async ({ published }, context) => {
        const { twoHomed, routed } = createRoutedNetwork(context);
        const ucxjs = startUcxjsPeer({ host: twoHomed });
        const native = startNativePeer(ucx, { host: routed });
        if (published) await ucxjs.call("address", {});
        const { ep } = await byAddress(ucxjs, native, errorMode);
        const long = { ...message, size: 300_000 };
        const [received] = await Promise.all([
          native.call("tagRecv", long),
          ucxjs.call("tagSend", { ...long, ep }),
        ]);
        expect(received.length).toBe(long.size);
      },
    );

    test("a firewall needs to pass only the port range besides", async (context) => {
      const network = createNetwork(context);
      const workerOptions = { tcp: { portRange: [40_000, 40_000] } };
      const native = startNativePeer(ucx, { host: network.hosts[0] });
      const ucxjs = startUcxjsPeer({ host: network.hosts[1], workerOptions });
      network.allowOnlyPorts(await portOf(ucxjs), 40_000);
      await exchange(...(await link(native, ucxjs)));
    });

    test("an IPv4 native client of a dual-stack listener gets an IPv4 lane", async (context) => {
      const { hosts } = createNetwork(context);
      const native = startNativePeer(ucx, { host: hosts[0] });
      const ucxjs = startUcxjsPeer({ host: hosts[1] });
      const { port } = await ucxjs.call("listen", { host: "::" });
      const [near, far] = await Promise.all([
        native.call("connect", { host: ucxjs.ip, port, errorMode }),
        ucxjs.call("accept", { errorMode }),
      ]);
      expect(far.clientHost).toBe(native.ip);
      await exchange({ peer: native, ep: near.ep }, { peer: ucxjs, ep: far.ep });
    });
  },
  { loopback: false },
);
