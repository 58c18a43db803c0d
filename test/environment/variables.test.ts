import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { createWorker, type UcxError, type WorkerOptions } from "../../src/index.js";

afterEach(() => vi.unstubAllEnvs());

async function start(variables: Record<string, string>, options: WorkerOptions = {}) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  const warnings: UcxError[] = [];
  const worker = await createWorker({ onWarning: (each) => warnings.push(each), ...options });
  onTestFinished(() => worker.close());
  return { worker, warnings, settings: worker.info().settings };
}

const KIB = 1024;
const ALL = ["self", "shm", "ipc", "tcp", "ws"];
const threshold = (rendezvousThreshold: number) => ({ rendezvousThreshold });
const interval = (intervalMs: number) => ({ keepalive: { intervalMs } });

const SPELLINGS: Record<string, Record<string, object>> = {
  UCX_TLS: {
    all: { transports: ALL },
    "": { transports: ALL },
    tcp: { transports: ["tcp", "ws"] },
    "tcp,cuda_copy,cuda_ipc": { transports: ["tcp", "ws"] },
    "rc,sm,self": { transports: ["self", "shm", "ipc"] },
    "posix,\\tcp,,ud:aux": { transports: ["shm", "tcp", "ws"] },
    ws: { transports: ["ws"] },
    "^posix": { transports: ALL },
    "^ib,cuda": { transports: ALL },
    "^sm,ws": { transports: ["self", "tcp"] },
    "^tcp": { transports: ["self", "shm", "ipc", "ws"] },
  },
  UCX_NET_DEVICES: {
    all: { devices: undefined },
    "mlx5_0:1,lo": { devices: ["mlx5_0:1", "lo"] },
    "lo,eth[0-2],mlx5_[1-2]:1": { devices: ["lo", "eth0", "eth1", "eth2", "mlx5_1:1", "mlx5_2:1"] },
    "^docker0,br[0-1]": { devices: ["^docker0", "^br0", "^br1"] },
  },
  UCX_RNDV_THRESH: {
    "0": threshold(0),
    "8192": threshold(8192),
    "100b": threshold(100),
    "8k": threshold(8 * KIB),
    "8KB": threshold(8 * KIB),
    "2Mb": threshold(2 * KIB ** 2),
    "1g": threshold(KIB ** 3),
    "1T": threshold(KIB ** 4),
    INF: threshold(Infinity),
    "-1": threshold(Infinity),
    "-5": threshold(Infinity),
    auto: threshold(256 * KIB),
    "intra:8k,inter:64k": threshold(8 * KIB),
    "inter:4k,auto": threshold(4 * KIB),
    "intra:auto,inter:auto": threshold(256 * KIB),
  },
  UCX_KEEPALIVE_INTERVAL: {
    "3": interval(3000),
    ".5": interval(500),
    "1e2ms": interval(100),
    "1.5m": interval(90_000),
    "2s": interval(2000),
    "20000000.00us": interval(20_000),
    "5000000ns": interval(5),
    inf: interval(Infinity),
    auto: interval(20_000),
  },
  UCX_TCP_PORT_RANGE: {
    "40000-40009": { tcp: { portRange: [40_000, 40_009] } },
    "40000": { tcp: { portRange: [40_000, 40_000] } },
    "0": { tcp: { portRange: [0, 0] } },
  },
  UCX_TCP_TX_SEG_SIZE: {
    "8K": { tcp: { maxSendFrameBytes: 8 * KIB } },
    "64k": { tcp: { maxSendFrameBytes: 64 * KIB } },
  },
  UCX_TCP_MAX_IOV: {
    "0": { tcp: { maxSendFrameBytes: 8 * KIB } },
    "0x0": { tcp: { maxSendFrameBytes: 8 * KIB } },
    "16": { tcp: { maxSendFrameBytes: 64 * KIB } },
  },
  UCX_TCP_RX_SEG_SIZE: {
    "16k": { tcp: { maxSendFrameBytes: 16 * KIB, maxReceiveFrameBytes: KIB ** 2 } },
    "8m": { tcp: { maxSendFrameBytes: 64 * KIB, maxReceiveFrameBytes: 8 * KIB ** 2 } },
  },
  UCX_TCP_KEEPIDLE: {
    "30": { tcp: { keepIdleMs: 30_000 } },
    inf: { tcp: { keepIdleMs: Infinity } },
  },
  UCX_TCP_AF_PRIO: {
    "inet6,INET": { tcp: { families: [6, 4] } },
    inet: { tcp: { families: [4] } },
  },
  UCX_TCP_BRIDGE_ENABLE: Object.fromEntries(
    ["y", "YES", "on", "1"].map((text) => [text, { tcp: { bridges: true } }]),
  ),
  UCX_TCP_NODELAY: Object.fromEntries(
    ["N", "no", "off", "0"].map((text) => [text, { tcp: { noDelay: false } }]),
  ),
};

describe.each(Object.entries(SPELLINGS))("%s", (name, spellings) => {
  test.each(Object.entries(spellings))("takes %j", async (text, expected) => {
    const { settings, warnings } = await start({ [name]: text });
    expect(settings).toMatchObject(expected);
    expect(warnings).toEqual([]);
  });
});

test.each([
  ["UCX_TLS", "all,tcp", "all by itself"],
  ["UCX_TLS", "^self,sm,tcp,ws", "excludes every transport"],
  ["UCX_RNDV_THRESH", "1.5k", "a size such as"],
  ["UCX_RNDV_THRESH", "intra:8k", "intra:VALUE,inter:VALUE"],
  ["UCX_RNDV_THRESH", "near:8k,1", "intra:VALUE,inter:VALUE"],
  ["UCX_KEEPALIVE_INTERVAL", "2h", "500ms"],
  ["UCX_TCP_PORT_RANGE", "9-5", "rising range"],
  ["UCX_TCP_PORT_RANGE", "40000-", "40000-40009"],
  ["UCX_TCP_TX_SEG_SIZE", "16", "from 128"],
  ["UCX_TCP_RX_SEG_SIZE", "inf", "from 128"],
  ["UCX_TCP_AF_PRIO", "inet,ipx", "inet, inet6"],
  ["UCX_TCP_NODELAY", "true", "y, yes, on or 1"],
])("%s=%s is refused with what it takes", async (name, text, takes) => {
  const error = await start({ [name]: text }).catch((reason: unknown) => reason);
  expect(error).toMatchObject({ code: "UCS_ERR_INVALID_PARAM" });
  expect(String(error)).toContain(`${name} is "${text}"`);
  expect(String(error)).toContain(takes);
});

// UCX 1.13 or 1.22 starts with each of these.
test.each([
  ["UCX_TCP_KEEPIDLE", "0"],
  ["UCX_TCP_KEEPIDLE", "0ms"],
  ["UCX_TCP_KEEPIDLE", "-1"],
  ["UCX_KEEPALIVE_INTERVAL", "0"],
  ["UCX_TCP_PORT_RANGE", "40000-70000"],
  ["UCX_TCP_MAX_IOV", "-1"],
  ["UCX_TCP_MAX_IOV", "auto"],
  ["UCX_NET_DEVICES", "all,lo"],
  ["UCX_LOG_LEVEL", "warning"],
])("%s=%s is ignored with a warning", async (name, text) => {
  const { settings: defaults } = await start({ [name]: "" });
  const { settings, warnings } = await start({ [name]: text });
  expect(settings).toEqual(defaults);
  expect(warnings.map(String)).toEqual([expect.stringMatching(`${name} is "${text}".*ignored`)]);
});

test.each([
  [{ TX_SEG_SIZE: "256k", RX_SEG_SIZE: "256k" }, 256 * KIB, 0],
  [{ TX_SEG_SIZE: "256k" }, 64 * KIB, 1],
  [{ TX_SEG_SIZE: "32k", RX_SEG_SIZE: "16k" }, 16 * KIB, 1],
  [{ TX_SEG_SIZE: "32k", MAX_IOV: "0" }, 32 * KIB, 0],
  [{ RX_SEG_SIZE: "1m", MAX_IOV: "0" }, 8 * KIB, 0],
])("with %j, frames are as long as native peers take", async (tcp, bytes, warningCount) => {
  const variables = Object.entries(tcp).map(([name, text]) => [`UCX_TCP_${name}`, text]);
  const { settings, warnings } = await start(Object.fromEntries(variables));
  expect(settings.tcp.maxSendFrameBytes).toBe(bytes);
  expect(warnings.map(String)).toEqual(
    Array(warningCount).fill(expect.stringContaining("UCX_TCP_RX_SEG_SIZE")),
  );
});

test("options in code win, even over a bad value, and leave their neighbours alone", async () => {
  const { settings } = await start(
    { UCX_TLS: "self", UCX_RNDV_THRESH: "plenty", UCX_TCP_NODELAY: "n", UCX_TCP_PORT_RANGE: "9" },
    { transports: ["tcp"], rendezvousThreshold: 5, tcp: { portRange: [0, 0] } },
  );
  expect(settings).toMatchObject({
    transports: ["tcp"],
    rendezvousThreshold: 5,
    tcp: { portRange: [0, 0], noDelay: false },
  });
});

test("variables that mean nothing here pass in silence", async () => {
  const { warnings } = await start({
    UCX_MEMTYPE_CACHE: "n",
    UCX_ERROR_SIGNALS: "",
    UCX_SOCKADDR_TLS_PRIORITY: "rdmacm",
    UCX_RNDV_SCHEME: "get_zcopy",
    UCX_TCP_CM_REUSEADDR: "y",
    UCX_TCP_SNDBUF: "2m",
    UCX_NOT_INVENTED_YET: "?",
  });
  expect(warnings).toEqual([]);
});

test("a list of only hardware transports is ignored, with a warning", async () => {
  const { settings, warnings } = await start({ UCX_TLS: "rc_x,cuda_copy" });
  expect(settings.transports).toEqual(ALL);
  expect(warnings.map(String)).toEqual([expect.stringContaining('UCX_TLS is "rc_x,cuda_copy"')]);
});

test("a list of only hardware devices warns, opens no other, and leaves threads working", async () => {
  const { worker, warnings } = await start({ UCX_NET_DEVICES: "mlx5_0:1" });
  expect(warnings).toMatchObject([
    { code: "UCS_ERR_NO_DEVICE", message: expect.stringMatching(/"mlx5_0:1".*UCX_NET_DEVICES/) },
  ]);
  expect(worker.info().devices).toEqual([]);
  const { worker: other } = await start({});
  const endpoint = await other.connect({ address: await worker.getAddress() });
  await endpoint.ready;
  expect(endpoint.lanes).toMatchObject([{ transport: "shm" }]);
});

test("the warning of no device says what tcp still does", async () => {
  const { worker, warnings } = await start({}, { devices: ["nosuch0"], transports: ["tcp"] });
  const { worker: other } = await start({}, { transports: ["tcp"] });
  expect(String(warnings)).toMatch(/cannot connect or be reached by address.*only ucxjs clients/);

  const [ours, theirs] = [await worker.listen(), await other.listen()];
  await expect(worker.connect({ port: theirs.port })).rejects.toThrow("allowed device");
  await expect(other.connect({ address: await worker.getAddress() })).rejects.toThrow("no tcp");
  const [endpoint] = await Promise.all([other.connect({ port: ours.port }), ours.accept()]);
  expect(endpoint.lanes).toMatchObject([{ transport: "tcp" }]);
});
