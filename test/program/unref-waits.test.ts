// After unref(), an unsettled operation keeps its thread alive, whatever it waits for.
import { expect, test } from "vitest";
import { inProcess } from "../support/elsewhere.js";

/** Serves on one port, and only accepts on another. */
async function peer(ucx, _, { tell }) {
  const worker = await ucx.createWorker({ transports: ["tcp"], onWarning() {} });
  const [served, silent] = [await worker.listen(), await worker.listen()];
  ucx.rpc.serve(served, { ping() {}, never: () => new Promise(() => {}) });
  tell({
    served: served.port,
    silent: silent.port,
    address: [...(await worker.getAddress())],
  });
  for await (const request of silent) request.accept();
}

async function subject(ucx, { pid, served, silent, address }, { tell }) {
  const never = () => new Promise(() => {});
  const big = new Uint8Array(2 ** 20);
  const waits = {
    "a receive": ({ worker }) => worker.tagRecv(1),
    "a loop": ({ endpoint }) => endpoint.tagMessages(1).next(),
    "a stream's receive": ({ endpoint }) => endpoint.streamRecv(),
    "a send that waits for a match": ({ endpoint }) => endpoint.tagSend(1, big),
    "a region's change": ({ worker }) => worker.mapMemory(new Uint8Array(8)).changed(),
    "an accept": async ({ worker }) => (await worker.listen()).accept(),
    "a connect": ({ worker }) => worker.connect({ port: served }),
    "a wireup by address": async ({ worker }) =>
      (await worker.connect({ address: Uint8Array.from(address) })).ready,
    "a close": ({ endpoint }) => Promise.all([endpoint.tagSend(1, big), endpoint.close()]),
    "a call under way": ({ client }) => client.call("never"),
    "a stream of results": ({ client }) => client.stream("never").next(),
    "a call that waits for a server": ({ unserved }) => ucx.rpc.createClient(unserved).call("ping"),
    "a call that waits for a dial": ({ worker, signal }) => {
      let dials = 0;
      const refused = () => worker.connect({ socketPath: "/nonexistent/ucxjs" });
      return ucx.rpc
        .createClient(() => (dials++ === 0 ? refused() : never()))
        .call("ping", 0, { signal });
    },
    "a call that waits for credit": ({ client }) => {
      const ahead = new AbortController();
      const { signal } = ahead;
      for (let left = 1000; left > 0; left--)
        client.call("ping", "x".repeat(500), { signal }).catch(() => {});
      const call = client.call("ping");
      ahead.abort();
      return call;
    },
  };

  const timeouts = { connectMs: Infinity, closeMs: Infinity };
  const scenes = [];
  for (const name of Object.keys(waits)) {
    const worker = await ucx.createWorker({ transports: ["tcp", "ipc"], timeouts, onWarning() {} });
    const [endpoint, unserved] = await Promise.all(
      [served, silent].map((port) => worker.connect({ port })),
    );
    const client = ucx.rpc.createClient(endpoint);
    await client.call("ping");
    await endpoint.flush();
    scenes.push({ name, worker: worker.unref(), endpoint, unserved, client });
  }
  process.kill(pid, "SIGSTOP");

  const idle = () =>
    new Promise((resolve) => process.once("beforeExit", () => setImmediate(resolve, "idle")));
  /** This timer fires only if something else keeps the process alive. */
  const alive = () => new Promise((resolve) => setTimeout(resolve, 300, "alive").unref());
  process.setMaxListeners(0);
  const outcomes = {};
  for (const scene of scenes) {
    const aborter = new AbortController();
    await idle();
    const wait = waits[scene.name]({ ...scene, signal: aborter.signal });
    const settled = Promise.allSettled([wait]).then(() => "settled");
    outcomes[scene.name] = await Promise.race([settled, idle(), alive()]);
    aborter.abort();
    await scene.worker.close({ force: true });
  }
  tell(outcomes);
}

test("every kind of wait keeps it alive, without a deadline and with a stopped peer", async () => {
  const far = inProcess(peer);
  const outcomes = await inProcess(subject, { ...(await far.heard()), pid: far.child.pid }).heard();
  expect(Object.entries(outcomes).filter(([, outcome]) => outcome !== "alive")).toEqual([]);
}, 60_000);
