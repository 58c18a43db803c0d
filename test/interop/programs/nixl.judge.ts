import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createAgent } from "../../../src/nixl.js";
import { MIB, textOf } from "../../support/bytes.js";
import { testWorker } from "../../support/lanes.js";
import { failure } from "../../support/outcomes.js";
import { ROOT } from "../../support/project.js";
import { pattern } from "../peer/pattern.js";
import { startExample } from "../support/examples.js";
import { freePort, start } from "../support/processes.js";
import { check, SIZES } from "./sizes.js";
import { projectWithExamples, startProgram, startPython } from "./start.js";

const project = projectWithExamples();
const REGION_BYTES = 16 * MIB + 3;
/** At most 85, since each step has a byte of its own. */
const ROUNDS = Number(process.env.UCXJS_TEST_NIXL_ROUNDS ?? 5);
const hex = (bytes) => Buffer.from(bytes).toString("hex");

async function startNixl({ threads = 0, env = {}, errorMode = "" } = {}) {
  const py = startPython("nixl", env);
  const port = await freePort();
  const address = await py(`
    import nixl
    config = nixl.nixl_agent_config(enable_listen_thread=True, listen_port=${port}, num_threads=${threads}${errorMode && ", backends=[]"})
    agent = nixl.nixl_agent("py", config)
    ${errorMode && `agent.create_backend("UCX", {"ucx_error_handling_mode": "${errorMode}"})`}
    memory = np.zeros(${REGION_BYTES}, "u1")
    base = memory.ctypes.data
    agent.register_memory([(base, memory.size, 0, "")], "DRAM")

    async def transfer(operation, ranges, note):
        ours = agent.get_xfer_descs([(base + at, size, 0) for at, _, size in ranges], "DRAM")
        theirs = agent.get_xfer_descs([(at, size, 0) for _, at, size in ranges], "DRAM")
        handle = agent.initialize_xfer(operation, ours, theirs, "node", note)
        state = agent.transfer(handle)
        while state == "PROC":
            await asyncio.sleep(0.001)
            state = agent.check_xfer_state(handle)
        assert state == "DONE", state

    notes = []
    async def notified():
        while not notes:
            notes.extend(agent.get_new_notifs().get("node", []))
            await asyncio.sleep(0.001)
        return notes.pop(0)
    str(base)`);
  await py.child.waitForPort(port);
  return { py, port, address: BigInt(address as string) };
}

async function meet({ bySocket = false, readOnly = false, ...options } = {}) {
  const { py, port, address } = await startNixl(options);
  const worker = await testWorker();
  const agent = await createAgent(worker, "node");
  const memory = new Uint8Array(REGION_BYTES);
  agent.register(new Uint8Array(8));
  const region = agent.register(memory, { readOnly });
  if (!bySocket)
    await py(`agent.add_remote_agent(bytes.fromhex("${hex(await agent.metadata())}"))`);
  const remote = await agent.addRemote(
    bySocket ? { port } : Buffer.from(`${await py("agent.get_agent_metadata().hex()")}`, "hex"),
    { errorMode: options.errorMode },
  );
  expect(remote).toMatchObject({ name: "py", regions: [{ address, length: REGION_BYTES }] });
  const notifications = agent.notifications();
  const notified = async () => (await notifications.next()).value!;
  return { py, port, address, worker, agent, memory, region, remote, notified };
}

describe.each([
  ["metadata carried by the program", {}],
  ["the metadata socket", { bySocket: true }],
  ["error mode none", { bySocket: true, errorMode: "none" }],
  ["a thread pool, and UCX's default transports", { threads: 2, env: { UCX_TLS: undefined } }],
])("NIXL, with %s", (_, options) => {
  test("ucxjs writes and reads every size", async () => {
    const { py, address, remote } = await meet(options);
    for (const [seed, size] of SIZES.entries()) {
      await remote.write([{ address: address + 3n, data: pattern(seed, size) }], { notify: "w" });
      await py(`
        assert await notified() == b"w"
        check(memory[3:3 + ${size}], ${seed}, ${size})
        memory[1:1 + ${size}] = pattern(${seed + 100}, ${size})`);
      const into = new Uint8Array(size);
      await remote.read([{ address: address + 1n, into }], { notify: "r" });
      check(into, seed + 100, size);
      expect(await py("(await notified()).decode()")).toBe("r");
    }
  });

  test("NIXL writes and reads every size", async () => {
    const { py, memory, region, notified } = await meet(options);
    for (const [seed, size] of SIZES.entries()) {
      const written = py(`
        memory[:${size}] = pattern(${seed}, ${size})
        await transfer("WRITE", [(0, ${region.address + 3n}, ${size})], b"w")`);
      const [{ from, data }] = await Promise.all([notified(), written]);
      expect([from, textOf(data)]).toEqual(["py", "w"]);
      check(memory.subarray(3, 3 + size), seed, size);
      memory.set(pattern(seed + 100, size), 1);
      await py(`
        await transfer("READ", [(0, ${region.address + 1n}, ${size})], b"r")
        check(memory[:${size}], ${seed + 100}, ${size})`);
      expect(textOf((await notified()).data)).toBe("r");
    }
  });
});

test("all of a thousand ranges are in place when the notification comes", async () => {
  const { py, address, memory, region, remote, notified } = await meet();
  const [count, size] = [1024, 4096];
  const data = pattern(1, count * size);
  const ranges = Array.from({ length: count }, (_, index) => ({
    address: address + BigInt(index * size),
    data: data.subarray(index * size, (index + 1) * size),
  }));
  const python = py(`
    await notified()
    check(memory[:${data.length}], 1, ${data.length})
    ranges = [(at, ${region.address} + at, ${size}) for at in range(0, ${data.length}, ${size})]
    await transfer("WRITE", ranges[::-1], b"done")`);
  await remote.write(ranges.reverse(), { notify: "" });
  await notified();
  check(memory.subarray(0, data.length), 1, data.length);
  await python;
});

test("notifications of every size go both ways", async () => {
  const { py, remote, notified } = await meet();
  for (const [seed, size] of SIZES.entries()) {
    await remote.notify(pattern(seed, size));
    await py(`
      check(await notified(), ${seed}, ${size})
      agent.send_notif("node", pattern(${seed + 100}, ${size}).tobytes())`);
    check((await notified()).data, seed + 100, size);
  }
});

test("NIXL's write to a read-only region fails, and changes nothing", async () => {
  const { py, memory, region } = await meet({ readOnly: true });
  const written = py(`memory[:8] = 1; await transfer("WRITE", [(0, ${region.address}, 8)], b"w")`);
  await expect(written).rejects.toThrow(/REMOTE_DISCONNECT/);
  expect([...memory.subarray(0, 8)]).toEqual(Array(8).fill(0));
});

test("after a close, NIXL has forgotten the agent and takes a new one of its name", async () => {
  const { py, port, worker, agent } = await meet({ bySocket: true });
  expect(await py(`agent.check_remote_metadata("node")`)).toBe(true);
  await agent.close();
  await worker.close();
  expect(await py(`agent.check_remote_metadata("node")`)).toBe(false);

  await using successor = await createAgent(await testWorker(), "node");
  const memory = new Uint8Array(100);
  const { address } = successor.register(memory);
  await successor.addRemote({ port });
  await py(`memory[:100] = pattern(1, 100); await transfer("WRITE", [(0, ${address}, 100)], b"")`);
  check(memory, 1, 100);
});

/** An agent in a process of its own. For each line it adds NIXL, writes, and checks NIXL's write. */
const RESTARTED_AGENT = `
  import assert from "node:assert";
  import { createInterface } from "node:readline";
  import { createWorker } from "ucxjs";
  import { createAgent } from "ucxjs/nixl";
  const agent = await createAgent(await createWorker(), "node");
  const memory = new Uint8Array(100);
  const { address } = agent.register(memory);
  const notifications = agent.notifications();
  let remote;
  for await (const line of createInterface(process.stdin)) {
    const { port, step, force } = JSON.parse(line);
    await remote?.close({ force });
    remote = await agent.addRemote({ port });
    const range = { address: remote.regions[0].address, data: new Uint8Array(100).fill(step) };
    await remote.write([range], { notify: String(address) });
    await notifications.next();
    assert.deepEqual(memory, range.data);
    console.log("done", step + ".");
  }`;

test("an agent that is killed, or closes its remote, is taken again and leaves no descriptor", async () => {
  const { py, port } = await startNixl();
  const descriptors = () => readdirSync(`/proc/${py.child.process.pid}/fd`).length;
  const counts: number[] = [];
  for (let round = 0, step = 1; round < ROUNDS; round++) {
    const args = ["--input-type=module", "--eval", RESTARTED_AGENT];
    const agent = start(process.execPath, args, { cwd: project });
    for (const force of [undefined, true, false]) {
      agent.process.stdin.write(`${JSON.stringify({ port, step, force })}\n`);
      const echo = py(`
        address = int(await notified())
        assert (memory[:100] == ${step}).all()
        await transfer("WRITE", [(0, address, 100)], b"w")`);
      await Promise.all([echo, agent.waitForOutput(new RegExp(`done ${step++}\\.`))]);
    }
    counts.push(descriptors());
    await agent.stop();
  }
  console.log(`NIXL's descriptors: ${counts.join(" ")}`);
  // A socket may be opening or closing just as they are counted.
  expect(Math.min(...counts.slice(-3))).toBeLessThanOrEqual(counts[0]! + 1);
}, 120_000);

test("a second remote, even at the same time, leaves the first and NIXL's own transfers working", async () => {
  const { py, port, address } = await startNixl();
  const agent = await createAgent(await testWorker(), "node");
  const memory = new Uint8Array(100);
  const region = agent.register(memory);
  const remotes = await Promise.all([agent.addRemote({ port }), agent.addRemote({ port })]);
  await remotes[0].write([{ address, data: pattern(1, 100) }]);
  remotes.push(await agent.addRemote({ host: "localhost", port }));
  for (const [seed, remote] of remotes.entries()) {
    await remote.write([{ address, data: pattern(seed, 100) }]);
    await py(`await transfer("WRITE", [(0, ${region.address}, 100)], b"")`);
    check(memory, seed, 100);
  }
});

test("an agent in the other error mode is refused with the option to set", async () => {
  const { py, port, address } = await startNixl({ errorMode: "none" });
  const agent = await createAgent(await testWorker({ timeouts: { connectMs: 2000 } }), "node");
  const remote = await agent.addRemote({ port });
  await expect(remote.read([{ address, into: new Uint8Array(8) }])).rejects.toThrow("errorMode");
  const again = await agent.addRemote({ port, errorMode: "none" });
  await py("memory[:8] = pattern(1, 8)");
  const into = new Uint8Array(8);
  await again.read([{ address, into }]);
  check(into, 1, 8);
});

test("partial metadata works with the setting that its refusal names", async () => {
  const { py, address } = await startNixl();
  const agent = await createAgent(await testWorker(), "node");
  const add = async (setting: string) => {
    const regions = `agent.get_reg_descs([(base, memory.size, 0, "")], "DRAM")`;
    const metadata = await py(`agent.get_partial_agent_metadata(${regions}, ${setting}).hex()`);
    return agent.addRemote(Buffer.from(`${metadata}`, "hex"));
  };
  await expect(add("")).rejects.toThrow("inc_conn_info=True");
  await (await add("inc_conn_info=True")).write([{ address, data: pattern(1, 8) }]);
  await py("check(memory[:8], 1, 8)");
});

test("a NIXL that is killed fails the transfers under way, and the agent still closes", async () => {
  const { py, address, agent, remote } = await meet({ bySocket: true });
  await remote.endpoint.ready;
  await py.child.freeze();
  const transfers = [
    remote.write([{ address, data: pattern(1, 16 * MIB) }]),
    remote.read([{ address, into: new Uint8Array(8) }]),
  ];
  await py.child.stop();
  for (const transfer of transfers) await failure(transfer, "UCS_ERR_CONNECTION_RESET");
  await agent.close();
});

test("the example reads from a NIXL agent", async () => {
  const port = await freePort();
  const target = startProgram("nixl", [join(ROOT, "examples/nixl-read.py"), `${port}`]);
  await target.waitForOutput(/Ready\n/);
  await target.waitForPort(port);
  const reader = await startExample("nixl-read", [`${port}`], project).exited;
  expect(reader).toMatchObject({ code: 0, stdout: "target has 0, 1, 4, 9, 16\n", stderr: "" });
  await target.waitForOutput(/Read by reader\n/);
});
