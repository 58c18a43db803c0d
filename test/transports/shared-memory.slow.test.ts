// Shared memory between processes in numbers, at sudden ends, and across users and containers.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, onTestFinished, test } from "vitest";
import { KIB } from "../support/bytes.js";
import {
  descriptors,
  expectEcho,
  mappedRings,
  startEchoServer,
  touchedSharedBytes,
} from "../support/echo-server.js";
import { bundledLibrary, inProcess, inThread, SHARES_MEMORY } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { until } from "../support/resources.js";
import { Random } from "../support/simulation/random.js";

/** A release of Node without node:ffi runs the same tests on the socket, with fewer peers. */
const PEERS = SHARES_MEMORY ? 1000 : 40;
const DEVICE = SHARES_MEMORY ? "memory" : "socket";
/** Starting a process takes most of the time, so several peers share one unless the run is to be slow. */
const PEERS_PER_PROCESS = process.env.UCXJS_SLOW ? 1 : 20;
const LONG = { timeout: 900_000 };
const SIZES = [8, 700, 40_000, 200_000, 1_500_000];
const NOBODY = 65534;

/** Runs elsewhere. Each peer sends until it ends, and every byte of a message shows its length. */
async function talkers(ucx, { port, count, sizes }, { tell }) {
  const worker = await ucx.createWorker({ transports: ["ipc", "tcp"], onWarning() {} });
  worker.onTag(1, () => {});
  const all = await Promise.all(Array.from({ length: count }, () => worker.connect({ port })));
  const messages = sizes.map((size) => Buffer.alloc(size, size % 251));
  tell(all.map(({ lanes }) => lanes[0].device));
  await Promise.allSettled(
    all.map(async (endpoint, index) => {
      for (;;) await endpoint.tagSend(1, messages[index++ % messages.length]);
    }),
  );
}

/** A server that checks and returns what it gets, under forced collections. */
async function checkingServer() {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const collecting = setTimeout(() => (collect(), collecting.refresh()), 200);
  onTestFinished(() => clearTimeout(collecting));
  const worker = await testWorker({ transports: ["ipc", "tcp"], onWarning() {} });
  const listener = await worker.listen();
  const whole = new Map(SIZES.map((size) => [size, Buffer.alloc(size, size % 251)]));
  const seen = { messages: 0, cut: 0, ended: 0 };
  worker.onTag(1, ({ data, endpoint }) => {
    seen.messages++;
    if (!whole.get(data.length)?.equals(data)) seen.cut++;
    return endpoint.tagSend(1, data).catch(() => {});
  });
  const accept = async (count) => {
    const endpoints = [];
    while (endpoints.length < count) endpoints.push(await listener.accept());
    for (const { closed } of endpoints) void closed.then(() => seen.ended++);
    return endpoints;
  };
  const open = () => descriptors().filter((each) => /socket|memfd/.test(each)).length;
  // The worker's own sockets stay, and so do the bundler's.
  bundledLibrary();
  await worker.getAddress();
  const [openBefore, filesBefore] = [open(), readdirSync("/dev/shm")];
  const expectNothingLeft = async (peers) => {
    await until(() => seen.ended === peers && mappedRings().length === 0 && open() <= openBefore);
    expect(seen.cut).toBe(0);
    expect(seen.messages).toBeGreaterThan(peers / 10);
    const added = readdirSync("/dev/shm").filter((name) => !filesBefore.includes(name));
    expect(added.join()).not.toContain("ucxjs");
  };
  const untilMore = (count, before = seen.messages) => until(() => seen.messages >= before + count);
  return { port: listener.port, accept, untilMore, expectNothingLeft };
}

test(`${PEERS} peers that are killed at random moments leave nothing`, LONG, async () => {
  const { port, accept, untilMore, expectNothingLeft } = await checkingServer();
  const random = new Random(1);
  const count = PEERS_PER_PROCESS;
  for (let left = PEERS; left > 0; left -= count) {
    const { child, heard, exited } = inProcess(talkers, { port, count, sizes: SIZES });
    await accept(count);
    // The others are killed amid their handshakes.
    if (random.chance(0.75)) {
      expect(await heard()).toEqual(Array(count).fill(DEVICE));
      await untilMore(count);
    }
    await sleep(random.between(0, 30));
    child.kill("SIGKILL");
    await exited;
  }
  await expectNothingLeft(PEERS);
});

test(`${PEERS} closes in mid-transfer leave nothing on either side`, LONG, async () => {
  const { port, accept, untilMore, expectNothingLeft } = await checkingServer();
  const random = new Random(2);
  const rounds = `async (ucx, data, tools) => {
    require("node:v8").setFlagsFromString("--expose-gc");
    setInterval(require("node:vm").runInNewContext("gc"), 100);
    for (let left = ${PEERS}; left > 0; left -= 10) await (${talkers})(ucx, data, tools);
  }`.replaceAll("require", "tools.builtin");
  const { child, heard } = inProcess(rounds, { port, count: 10, sizes: SIZES });
  for (let left = PEERS; left > 0; left -= 10) {
    const [endpoints, devices] = await Promise.all([accept(10), heard()]);
    expect(devices).toEqual(Array(10).fill(DEVICE));
    await untilMore(10);
    const closeSoon = async (endpoint) => {
      await sleep(random.between(0, 20));
      await endpoint.close({ force: random.chance(0.75) }).catch(() => {});
    };
    await Promise.all(endpoints.map(closeSoon));
  }
  await until(() => mappedRings(child.pid).length === 0);
  expect(descriptors(child.pid).join()).not.toContain("memfd");
  expect([child.exitCode, child.signalCode]).toEqual([null, null]);
  child.kill("SIGKILL");
  await expectNothingLeft(PEERS);
});

test(
  "threads that are terminated with such lanes leave nothing in their process",
  LONG,
  async () => {
    const { port, pid, heard } = await startEchoServer({ options: { transports: ["ipc", "tcp"] } });
    const random = new Random(3);
    for (let left = PEERS / 40; left > 0; left--) {
      const client = inThread(talkers, { port, count: 4, sizes: SIZES });
      expect(await client.heard()).toEqual(Array(4).fill(DEVICE));
      expect(mappedRings()).toHaveLength(SHARES_MEMORY ? 4 : 0);
      await sleep(random.between(0, 30));
      await client.thread.terminate();
      expect(mappedRings()).toEqual([]);
      for (let ends = 0; ends < 4; ends++) expect(await heard()).not.toBe("closed");
    }
    await until(() => mappedRings(pid).length === 0);
    expect(descriptors().join()).not.toContain("memfd");
  },
);

if (SHARES_MEMORY) {
  test(
    "1,000 idle clients that have each moved megabytes cost a few pages each",
    LONG,
    async () => {
      const { port, pid } = await startEchoServer();
      const worker = await testWorker();
      const data = new Uint8Array(1200 * KIB);
      for (let left = 1000; left > 0; left--) {
        const endpoint = await worker.connect({ port });
        await Promise.all([endpoint.tagRecv(1, { into: data }), endpoint.tagSend(1, data)]);
      }
      expect(mappedRings(pid)).toHaveLength(1000);
      // Each ring keeps its header, and the few pages that keepalive has touched.
      const pageBytes = Number(spawnSync("getconf", ["PAGESIZE"]).stdout);
      await until(() => touchedSharedBytes(pid) <= 1000 * 6 * pageBytes);
    },
  );

  test("another user gets the socket, and cannot open a ring", async ({ skip }) => {
    if (process.getuid() !== 0) skip("needs root");
    const worker = await testWorker();
    const endpoint = await worker.connect({ port: (await startEchoServer({ uid: NOBODY })).port });
    await expectEcho(endpoint);
    expect(endpoint.explain()).toMatch(/ipc on socket[^]*different users/);

    const listener = await worker.listen();
    await worker.connect({ port: (await startEchoServer()).port });
    const [range] = mappedRings()[0].split(" ");
    const stranger = inProcess(
      async (ucx, { port, uid, paths }, { tell, builtin }) => {
        process.setuid(uid);
        const opening = paths.map((path) => builtin("node:fs/promises").open(path));
        const codes = (await Promise.allSettled(opening)).map(({ reason }) => reason?.code);
        tell([codes, (await (await ucx.createWorker()).connect({ port })).explain()]);
      },
      {
        port: listener.port,
        uid: NOBODY,
        paths: [`map_files/${range}`, "fd/0", "mem"].map((name) => `/proc/${process.pid}/${name}`),
      },
    );
    void listener.accept();
    expect(await stranger.heard()).toEqual([
      ["EACCES", "EACCES", "EACCES"],
      expect.stringMatching(/ipc on socket[^]*different users/),
    ]);
  });

  test("a process in another pid namespace gets the socket", async ({ skip }) => {
    const unshare = "unshare --pid --fork --kill-child --mount-proc";
    if (spawnSync("sh", ["-c", `${unshare} true`]).status !== 0) skip("needs a pid namespace");
    const { port } = await startEchoServer({}, `exec ${unshare} "$0" "$@"`);
    const endpoint = await (await testWorker()).connect({ port });
    await expectEcho(endpoint);
    expect(endpoint.explain()).toMatch(/ipc on socket[^]*container/);
  });
}
