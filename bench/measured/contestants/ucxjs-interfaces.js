// A one-way stream through each of ucxjs's other interfaces, written as a user would write it.
import { once } from "node:events";
import { createServer } from "node:http";
import { createWorker, importPython, importRpc } from "../library.js";
import { createPayloads } from "../payload.js";

const HOST = "127.0.0.1";
const [TAG, AM_ID] = [1, 1];

/** Gives `expect(count)`, which resolves once `arrive` has been told of so many in all. */
function counter() {
  let [left, finish] = [0, undefined];
  return {
    arrive(count) {
      if ((left -= count) === 0) finish();
    },
    expect: (count) => new Promise((resolve) => ((left += count), (finish = resolve))),
  };
}

const repeat = (step) => async (count) => {
  for (let i = 0; i < count; i++) await step(i);
};

/** For each interface: the sender's loop over `next()` payloads, and the receiver's. */
const INTERFACES = {
  am: {
    send: ({ link, next }) => repeat(() => link.amSend(AM_ID, next())),
    receive({ worker }) {
      const { arrive, expect } = counter();
      worker.onAm(AM_ID, () => arrive(1));
      return expect;
    },
  },
  stream: {
    send: ({ link, next }) => repeat(() => link.streamSend(next())),
    receive: ({ link, size }) => repeat(() => link.streamRecv({ length: size })),
  },
  duplex: {
    send({ link, next }) {
      const stream = link.duplex();
      return async (count) => {
        for (let i = 0; i < count; i++) if (!stream.write(next())) await once(stream, "drain");
      };
    },
    receive({ link, size }) {
      const { arrive, expect } = counter();
      link.duplex().on("data", ({ length }) => arrive(length));
      return (count) => expect(count * size);
    },
  },
  python: {
    send: ({ link, next }) => repeat(() => link.send(next())),
    receive: ({ link }) => repeat(() => link.recv()),
  },
  items: {
    async send({ link, next }) {
      const { serve } = await importRpc();
      serve(link, {
        async *payloads(count) {
          for (let i = 0; i < count; i++) yield next();
        },
      });
      return async () => {};
    },
    async receive({ link }) {
      const client = (await importRpc()).createClient(link);
      return async (count) => {
        for await (const item of client.stream("payloads", count)) void item;
      };
    },
  },
  ws: {
    send: ({ link, next }) => repeat(() => link.tagSend(TAG, next())),
    receive: ({ link }) => repeat(() => link.tagRecv(TAG)),
  },
};

const workerFor = ({ through }) => createWorker({ transports: [through === "ws" ? "ws" : "tcp"] });

async function listen(worker, { through }) {
  if (through === "python") return (await importPython()).listenPython(worker, { library: "ucxx" });
  if (through !== "ws") return worker.listen();
  const server = createServer().listen(0, HOST);
  await once(server, "listening");
  return worker.listen({ server });
}

async function connect(worker, { through }, port) {
  if (through === "python") return (await importPython()).connectPython(worker, { port });
  return worker.connect(through === "ws" ? { url: `ws://${HOST}:${port}` } : { port });
}

async function createPlayer(role, worker, link, { through, size }) {
  const run = await INTERFACES[through][role]({ worker, link, size, next: createPayloads(size) });
  return { run, close: () => worker.close() };
}

export async function lead(workload) {
  const worker = await workerFor(workload);
  const listener = await listen(worker, workload);
  const player = listener.accept().then((link) => createPlayer("send", worker, link, workload));
  return { contact: listener.port, player };
}

export async function follow(workload, port) {
  const worker = await workerFor(workload);
  return createPlayer("receive", worker, await connect(worker, workload, port), workload);
}
