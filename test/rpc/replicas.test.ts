// 32 callers and three replicas, each a real process.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { createClient } from "../../src/rpc.js";
import { inProcess } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { upTo } from "./support.js";

const CALLERS = 32;

async function replica({ createWorker, rpc }, { port, name }, { tell }) {
  const worker = await createWorker({ transports: ["tcp"] });
  const listener = await worker.listen({ port });
  const ran = [];
  const work = (id) => (ran.push(id), new Promise((resolve) => setTimeout(resolve, 5, name)));
  const server = rpc.serve(listener, { work });
  process.once("SIGTERM", async () => {
    await server.close();
    await worker.close();
    tell(ran);
  });
  tell(listener.port);
}

async function start(name, port = 0) {
  const { child, heard } = inProcess(replica, { port, name });
  return { child, port: await heard(), stop: () => (child.kill("SIGTERM"), heard()) };
}

async function underLoad(options = {}) {
  const replicas = await Promise.all(upTo(3).map((name) => start(name)));
  const worker = await testWorker({ transports: ["tcp"], onWarning() {} });
  const dials = replicas.map(
    ({ port }) =>
      ({ signal }) =>
        worker.connect({ port, signal }),
  );
  const client = createClient(dials, options);
  onTestFinished(() => client.close({ force: true }));
  const [answers, failures] = [[], []];
  let [made, stopped] = [0, false];
  const callInLoop = async () => {
    while (!stopped)
      await client.call("work", made++).then(
        (name) => answers.push(name),
        (error) => failures.push(error),
      );
  };
  const loops = [];
  const addCallers = () => loops.push(...upTo(CALLERS).map(callInLoop));
  addCallers();
  const stop = async () => ((stopped = true), await Promise.all(loops), made);
  onTestFinished(() => void (stopped = true));
  const until = async (holds) => {
    while (!holds()) await sleep(5);
  };
  const answeredBy = (name) => until(() => answers.slice(-CALLERS).includes(name));
  for (const name of upTo(3)) await answeredBy(name);
  return { replicas, client, answers, failures, addCallers, stop, until, answeredBy };
}

test("load is spread evenly", async () => {
  const { client, stop } = await underLoad();
  await stop();
  const names = await Promise.all(upTo(30).map((id) => client.call("work", id)));
  expect(names.sort()).toEqual(upTo(3).flatMap((name) => Array(10).fill(name)));
});

test("a rolling restart loses no call and runs none twice", async () => {
  const { replicas, failures, stop, answeredBy } = await underLoad();
  const ran = [];
  for (const index of upTo(3)) {
    ran.push(await replicas[index].stop());
    replicas[index] = await start(index + 3, replicas[index].port);
    await answeredBy(index + 3);
  }
  const made = await stop();
  for (const each of replicas) ran.push(await each.stop());
  expect(failures).toEqual([]);
  expect(ran.flat().sort((one, other) => one - other)).toEqual(upTo(made));
});

test("after a SIGKILL only the calls under way on that replica fail", async () => {
  const { replicas, client, answers, failures, addCallers, stop, until } = await underLoad();
  const [{ peer }] = client.stats();
  // Or it might have answered all its calls by the time that it dies.
  replicas[0].child.kill("SIGSTOP");
  addCallers();
  await sleep(0);
  replicas[0].child.kill("SIGKILL");
  await until(() => client.stats()[0].state === "down");
  const lost = failures.length;
  answers.length = 0;
  await until(() => answers.length > 500);
  await stop();
  expect(failures.length).toBe(lost);
  expect(lost).toBeGreaterThan(0);
  expect(lost).toBeLessThanOrEqual(CALLERS);
  for (const { message } of failures) expect(message).toContain(`call "work": ${peer}: `);
});

test("a frozen replica stops getting calls, and gets them again once it thaws", async () => {
  const load = await underLoad({ timeoutMs: 2000 });
  const { replicas, client, answers, failures, stop, until, answeredBy } = load;
  replicas[0].child.kill("SIGSTOP");
  // A replica that has read all its calls looks like one with slow handlers, until it is sent another.
  load.addCallers();
  await until(() => failures.length > 0);
  const [{ calls: stuck, state }] = client.stats();
  expect(state).toBe("silent");
  await until(() => failures.length >= stuck);
  answers.length = 0;
  await until(() => answers.length > 500);
  expect(client.stats()[0].calls).toBe(stuck);
  replicas[0].child.kill("SIGCONT");
  await answeredBy(0);
  await stop();
  expect(failures.map(({ code }) => code)).toEqual(Array(stuck).fill("UCS_ERR_TIMED_OUT"));
});
