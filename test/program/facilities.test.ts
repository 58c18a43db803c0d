// A system that lacks something, or fails in a way that Linux does not. Each fault is put into
// Node's own module, in a process of its own.
import { expect, test } from "vitest";
import { inProcess } from "../support/elsewhere.js";

/** Runs in the child. */
function replace(name, member, make) {
  const module = process.getBuiltinModule(name);
  const owner = member.includes(".") ? module[member.split(".")[0]].prototype : module;
  const key = member.split(".").at(-1);
  owner[key] = make(owner[key]);
  process.getBuiltinModule("node:module").syncBuiltinESMExports();
}

const withFault = (body, data) =>
  inProcess(
    `(ucx, data, tools) => (${body})(ucx, data, { ...tools, replace: ${replace} }).then(() => process.exit())`,
    data,
  ).heard();

test.each([
  ["a list of interfaces", "cannot list the network interfaces"],
  ["shm's socket", "shm is left out of the address"],
])("without %s, the rest works, with a warning", async (lacking, warning) => {
  const outcome = await withFault(async (ucx, lacking, { tell, replace }) => {
    const failure = Object.assign(new Error("refused"), { code: "EACCES" });
    if (lacking === "shm's socket")
      replace(
        "node:net",
        "Server.listen",
        (listen) =>
          function (options) {
            if (!options.path) return listen.call(this, options);
            process.nextTick(() => this.emit("error", failure));
            return this;
          },
      );
    else
      replace("node:os", "networkInterfaces", () => () => {
        throw failure;
      });
    const warnings = [];
    const a = await ucx.createWorker({ transports: ["tcp"], onWarning() {} });
    const b = await ucx.createWorker({
      transports: ["shm", "tcp"],
      onWarning: ({ message }) => warnings.push(message),
    });
    const listener = await b.listen();
    const [byPort] = await Promise.all([a.connect({ port: listener.port }), listener.accept()]);
    const byAddress = await a.connect({ address: await b.getAddress() });
    for (const endpoint of [byPort, byAddress]) await endpoint.tagSendObject(1, "through");
    tell({
      warnings,
      values: [(await b.tagRecvObject(1)).value, (await b.tagRecvObject(1)).value],
    });
  }, lacking);
  expect(outcome).toEqual({
    warnings: [expect.stringContaining(warning)],
    values: ["through", "through"],
  });
});

test.each([
  ["ENOBUFS", 8, "arrived"],
  ["ENOBUFS", 200_000, "arrived"],
  ["EINTR", 8, "arrived"],
  ["EIO", 8, "UCS_ERR_CONNECTION_RESET"],
  ["EIO", 1 << 20, "UCS_ERR_CONNECTION_RESET"],
])("a write that meets %s with %i bytes gives: %s", async (code, size, expected) => {
  const outcome = await withFault(
    async (ucx, { code, size }, { tell, replace }) => {
      let failures = 0;
      for (const name of ["writeSync", "writevSync"])
        replace("node:fs", name, (write) => (...args) => {
          if (failures-- > 0) throw Object.assign(new Error(code), { code });
          return write(...args);
        });
      const [a, b] = await Promise.all([0, 1].map(() => ucx.createWorker({ transports: ["tcp"] })));
      const listener = await b.listen();
      const [near, far] = await Promise.all([
        a.connect({ port: listener.port }),
        listener.accept(),
      ]);
      await near.flush();
      failures = 1;
      void near.tagSend(1, new Uint8Array(size));
      tell(
        await far.tagRecv(1).then(
          () => "arrived",
          async () => (await near.closed).error.code,
        ),
      );
    },
    { code, size },
  );
  expect(outcome).toBe(expected);
});

test("the first object needs no free descriptor", async () => {
  const child = inProcess(
    async (ucx, _, { tell }) => {
      const { openSync, closeSync } = process.getBuiltinModule("node:fs");
      const worker = await ucx.createWorker();
      const endpoint = await worker.connect({ address: await worker.getAddress() });
      await endpoint.tagSend(1, Uint8Array.of(0x91, 7));
      const taken = [];
      try {
        for (;;) taken.push(openSync("/dev/null"));
      } catch {
        const { value } = await worker.tagRecvObject(1);
        taken.forEach((descriptor) => closeSync(descriptor));
        tell(value);
      }
    },
    {},
    "ulimit -n 128",
  );
  expect(await child.heard()).toEqual([7]);
});

test.each(["shm", "tcp"])(
  "a frozen performance.now stops nothing on %s",
  async (transport) => {
    const outcome = await withFault(async (ucx, transport, { tell }) => {
      performance.now = Object.getPrototypeOf(performance).now = () => 5;
      const options = { transports: [transport] };
      const [a, b] = [await ucx.createWorker(options), await ucx.createWorker(options)];
      await (await a.connect({ address: await b.getAddress() })).tagSend(1, Uint8Array.of(7));
      const { data } = await b.tagRecv(1);
      await new Promise((resolve) => setTimeout(resolve, 5));
      tell([...data]);
    }, transport);
    expect(outcome).toEqual([7]);
  },
  10_000,
);
