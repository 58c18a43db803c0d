// A host name with addresses of both families, of which the resolver gives ::1 first.
import { networkInterfaces } from "node:os";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createWorker } from "../../src/index.js";

vi.mock("node:dns/promises", () => ({
  lookup: async (name: string) => [
    { address: "::1", family: 6 },
    ...(name === "both.test" ? [{ address: "127.0.0.1", family: 4 }] : []),
  ],
}));

async function workerWith(families: (4 | 6)[]) {
  const worker = await createWorker({ transports: ["tcp"], tcp: { families } });
  onTestFinished(() => worker.close());
  return worker;
}

const hasIpv6 = Object.values(networkInterfaces())
  .flat()
  .some((entry) => entry?.address === "::1");

describe.runIf(hasIpv6)("a name", () => {
  test.each<[(4 | 6)[], string]>([
    [[4], "127.0.0.1"],
    [[4, 6], "127.0.0.1"],
    [[6, 4], "::1"],
  ])("with the families %j is %s, to a listener and to a client", async (families, host) => {
    const listener = await (await workerWith(families)).listen({ host: "both.test" });
    expect(listener.host).toBe(host);

    const server = await workerWith([4, 6]);
    const onBoth = await server.listen({ host: "::1" });
    const { port } = onBoth;
    const listeners = [onBoth, await server.listen({ host: "127.0.0.1", port })];
    const reached = listeners.map((each) => each.accept().then(() => each.host));
    await (await workerWith(families)).connect({ host: "both.test", port });
    expect(await Promise.any(reached)).toBe(host);
  });

  test("is tried in the next family if the first refuses", async () => {
    const listener = await (await workerWith([6])).listen({ host: "::1" });
    const client = await workerWith([4, 6]);
    const target = { host: "both.test", port: listener.port };
    const [endpoint] = await Promise.all([client.connect(target), listener.accept()]);
    expect(endpoint.lanes).toMatchObject([{ transport: "tcp" }]);
  });

  test("in no allowed family is refused for that reason", async () => {
    const { port } = await (await workerWith([6])).listen({ host: "::1" });
    await expect((await workerWith([4])).connect({ host: "six.test", port })).rejects.toThrow(
      "IPv6 is turned off (tcp.families, UCX_TCP_AF_PRIO)",
    );
  });
});
