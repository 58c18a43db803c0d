// Two agents of ucxjs/nixl, against each other.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { createAgent } from "../../src/nixl.js";
import { RegionIndex } from "../../src/nixl/region-index.js";
import { expectBytes, KIB, MIB, pattern, text, textOf } from "../support/bytes.js";
import { testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";

async function meet(options = {}) {
  const [near, far] = [await testWorker(options), await testWorker(options)];
  const [agent, target] = [await createAgent(near, "a"), await createAgent(far, "ü")];
  const memory = new Uint8Array(2 * MIB);
  target.register(new Uint8Array(8));
  const region = target.register(memory);
  const remote = await agent.addRemote(await target.metadata());
  const notifications = target.notifications();
  const notified = async () => textOf((await notifications.next()).value!.data);
  const { address } = region;
  return { near, far, agent, target, memory, region, address, remote, notifications, notified };
}

describe.each([
  ["in UCX's own protocol", { extensions: false }],
  ["between ucxjs workers", {}],
])("%s", (_, options) => {
  test("the data is in place when a transfer's notification comes", async () => {
    const { address, memory, remote, notified } = await meet(options);
    expect(remote).toMatchObject({ name: "ü", regions: [{ length: 8 }, { address }] });
    for (const size of [0, 1, 8192, MIB]) {
      const [first, second] = [pattern(size, 1), pattern(size, 2)];
      const ranges = [
        { address: address + BigInt(size), data: second },
        { address: Number(address), data: [first.subarray(0, 1), first.subarray(1)] },
      ];
      void remote.write(ranges, { notify: "written" });
      expect(await notified()).toBe("written");
      expectBytes(memory.subarray(0, 2 * size), Buffer.concat([first, second]));

      const into = new Uint8Array(size);
      void remote.read([{ address: address + BigInt(size), into }], { notify: text("read") });
      expect(await notified()).toBe("read");
      expectBytes(into, second);
    }
  });

  test("a close finishes a transfer that is under way, and sends its notification", async () => {
    const { agent, address, memory, remote, notified } = await meet(options);
    const written = remote.write([{ address, data: pattern(2 * MIB) }], { notify: "last" });
    await agent.close();
    await written;
    expect(await notified()).toBe("last");
    expectBytes(memory, pattern(2 * MIB));
  });

  test.each(["the agent", "its worker", "its worker, by force"])(
    "a close of %s cuts no loop in silence",
    async (closer) => {
      const limits = { maxAmBacklogBytes: 256 * KIB };
      const { far, target, remote, notifications } = await meet({ ...options, limits });
      const count = 2000;
      for (let seed = 0; seed < count; seed++) void remote.notify(`${seed}`);
      await remote.endpoint.flush();
      expect(far.stats().amBacklogBytes).toBeGreaterThan(0);
      const force = closer.endsWith("force");
      await (closer === "the agent" ? target : far).close({ force });
      const read = [];
      const loop = (async () => {
        for await (const { data } of notifications) read.push(Number(textOf(data)));
      })();
      await (force ? failure(loop, "UCS_ERR_CANCELED") : loop);
      expect(read).toEqual([...Array(force ? read.length : count).keys()]);
    },
  );

  test.each(["remote", "agent", "near"])(
    "the close of %s tells of an earlier loss, once",
    async (closer) => {
      const parts = await meet(options);
      const { far, remote } = parts;
      await Promise.all([remote.notify("read"), parts.notified(), remote.endpoint.flush()]);
      // The notification is still on its way when the other side goes.
      await Promise.all([remote.notify("unread"), far.close({ force: true })]);
      await expect.poll(() => remote.endpoint.state).toBe("closed");
      await failure(parts[closer].close());
      await parts[closer].close();
    },
  );

  test("an agent that leaves with everything fails no close", async () => {
    const { far, agent, address, remote, notified } = await meet(options);
    await remote.write([{ address, data: text("x") }], { notify: "read" });
    await Promise.all([notified(), remote.endpoint.flush()]);
    await Promise.all([far.close({ force: true }), agent.close()]);
    expect(remote.endpoint.state).toBe("closed");
  });

  test("a transfer that fails, and that nothing awaits, is a warning", async () => {
    const warnings = [];
    const onWarning = ({ message }) => warnings.push(message);
    const { address, region, remote } = await meet({ ...options, onWarning });
    await region.unmap();
    void remote.write([{ address, data: text("x") }]);
    await expect.poll(() => warnings.join()).toContain("a call that nothing awaits has failed");
  });

  test("unread notifications hold their sender back, and none is lost", async () => {
    const { far, remote, notifications } = await meet({
      ...options,
      limits: { maxAmBacklogBytes: 256 * KIB },
    });
    for (let seed = 0; seed < 600; seed++) void remote.notify(pattern(16 * KIB, seed));
    while (far.stats().retainedBytes <= 256 * KIB) await new Promise(setImmediate);
    let most = 0;
    for (let seed = 0; seed < 600; seed++) {
      const { from, data } = (await notifications.next()).value!;
      expect(from).toBe("a");
      expectBytes(data, pattern(16 * KIB, seed));
      await new Promise(setImmediate);
      most = Math.max(most, far.stats().retainedBytes);
    }
    expect(most).toBeLessThan(4 * MIB);
  });
});

test("a transfer with one bad range does nothing at all", async () => {
  const { address, memory, remote, notified } = await meet();
  for (const call of ["write", "read"]) {
    const good = { address, [call === "write" ? "data" : "into"]: text("x") };
    const attempt = (range) => remote[call]([good, range], { notify: "no" });
    for (const outside of [address - 1n, address + BigInt(2 * MIB), -1n])
      await failure(attempt({ ...good, address: outside }), "UCS_ERR_OUT_OF_RANGE");
    const error = await failure(attempt({ address }), "UCS_ERR_INVALID_PARAM");
    expect(error.message).toContain("ranges[1]");
    await failure(attempt({ ...good, offset: 4 }), "UCS_ERR_INVALID_PARAM");
    await failure(remote[call](good), "UCS_ERR_INVALID_PARAM");
  }
  await remote.write([], { notify: "yes" });
  expect([await notified(), memory[0]]).toEqual(["yes", 0]);
});

test("an aborted transfer sends no notification, and an aborted loop takes none", async () => {
  const { target, address, remote, notified } = await meet();
  const aborted = new AbortController();
  const options = { notify: "no", signal: aborted.signal };
  const calls = Promise.allSettled([
    remote.write([{ address, data: pattern(MIB) }], options),
    remote.read([{ address, into: new Uint8Array(MIB) }], options),
    target.notifications(aborted).next(),
  ]);
  aborted.abort("stop");
  expect((await calls).map(({ reason }) => reason)).toEqual(["stop", "stop", "stop"]);
  await expect(remote.notify("no", aborted)).rejects.toBe("stop");
  await remote.notify("yes");
  expect(await notified()).toBe("yes");
});

test("a loop that is left while it waits takes no notification", async () => {
  const { target, remote, notified } = await meet();
  const left = target.notifications();
  const waiting = left.next();
  await left.return();
  await remote.notify("kept");
  expect([(await waiting).done, await notified()]).toEqual([true, "kept"]);
});

test("metadata and notifications have buffers of their own, of exactly their length", async () => {
  const { target, remote, notifications } = await meet();
  await Promise.all([remote.notify(""), remote.notify("text")]);
  const next = async () => (await notifications.next()).value!.data;
  for (const bytes of [await target.metadata(), await next(), await next()])
    expect(bytes.buffer.byteLength).toBe(bytes.length);
});

test("every call refuses an unknown option", async () => {
  const { agent, target, remote } = await meet();
  const [typo, metadata] = [{ timeout: 10 }, await target.metadata()];
  const calls = [
    async () => agent.register(new Uint8Array(1), typo),
    async () => agent.notifications(typo),
    () => agent.metadata(typo),
    () => agent.addRemote(metadata, typo),
    () => agent.addRemote({ port: 1, ...typo }),
    () => agent.close(typo),
    () => remote.write([], typo),
    () => remote.read([], typo),
    () => remote.notify("", typo),
    () => remote.close(typo),
  ];
  for (const call of calls)
    expect((await failure(call(), "UCS_ERR_INVALID_PARAM")).message).toContain('option "timeout"');
});

test("an unmapped region leaves the metadata, and a write to it fails", async () => {
  const { agent, target, region, address, remote } = await meet();
  expect(structuredClone(region).address).toBe(address);
  await region[Symbol.asyncDispose]();
  await failure(remote.write([{ address, data: text("x") }]));
  await using again = await agent.addRemote(await target.metadata());
  expect(again.regions).toMatchObject([{ length: 8 }]);
});

test("a close delivers, frees the worker, and leaves notifications readable", async () => {
  const { near, far, agent, target, remote, notifications, notified } = await meet();
  void remote.notify("last");
  await agent[Symbol.asyncDispose]();
  await target.close();
  expect(await notified()).toBe("last");
  expect((await notifications.next()).done).toBe(true);
  expect([remote.endpoint.state, far.stats().mappedRegions]).toEqual(["closed", 0]);
  await failure(agent.metadata(), "UCS_ERR_CANCELED");
  expect((await createAgent(near, "b")).name).toBe("b");
});

test("a loop over notifications ends with the worker", async () => {
  const { far, target, notifications } = await meet();
  const waiting = notifications.next();
  await far.close();
  expect([(await waiting).done, (await target.notifications().next()).done]).toEqual([true, true]);
  await target.close();
});

test("an agent needs a name that NIXL can carry, and a worker of its own", async () => {
  const worker = await testWorker();
  for (const name of ["", undefined, "aNIXLCOMM:b"])
    await failure(createAgent(worker, name), "UCS_ERR_INVALID_PARAM");
  const agent = await createAgent(worker, "a");
  await failure(createAgent(worker, "b"), "UCS_ERR_BUSY");
  for (const source of ["text", { port: 0 }, { host: "127.0.0.1" }])
    await failure(agent.addRemote(source), "UCS_ERR_INVALID_PARAM");
});

test("a range is found among regions that overlap, as by a search of all", () => {
  const span = fc.record({ address: fc.bigInt(0n, 30n), length: fc.nat(12) });
  const property = fc.property(fc.array(span), span, (regions, { address, length }) => {
    const holds = (region) =>
      region.address <= address && Number(address - region.address) + length <= region.length;
    const found = new RegionIndex(regions).find(address, length);
    return found ? holds(found) : !regions.some(holds);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test("many regions do not slow the start of a transfer", async () => {
  const { agent, target } = await meet();
  const cpuUsAmong = async (more: number) => {
    const regions = Array.from({ length: more }, () => target.register(new Uint8Array(1)));
    const remote = await agent.addRemote(await target.metadata());
    const range = { address: regions.at(-1)!.address, into: new Uint8Array(1) };
    const before = process.cpuUsage();
    const reading = remote.read(Array(10_000).fill(range));
    const { user, system } = process.cpuUsage(before);
    await reading;
    return user + system;
  };
  const few = await cpuUsAmong(1);
  expect(await cpuUsAmong(10_000)).toBeLessThan(5 * few);
});
