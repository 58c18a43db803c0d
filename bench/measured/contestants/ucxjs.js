// ucxjs at its default options. Each loop is written out as a user would write it.
import assert from "node:assert/strict";
import { setImmediate as nextTurn } from "node:timers/promises";
import { createWorker } from "../library.js";
import { allocate, createPayload, createPayloads, inRotation, SMALL_OBJECT } from "../payload.js";
import { windowed } from "../windowed.js";
import { CROWDS } from "./ucxjs-crowds.js";

const HOST = "127.0.0.1";
const TAG = 1;
const REGION_TAG = 2;
const AM_ID = 1;
const BURST = 64;
/** A build that is compared with may be from before there was any. */
const HAS_SHARED_MEMORY = await createWorker().then((worker) => {
  const { settings, sharedMemoryObstacle } = worker.info();
  return worker.close().then(() => "ipc" in settings && sharedMemoryObstacle === undefined);
});

/** Between the processes of one host, wireup would choose ipc. */
function optionsFor({ link, waiting, keepsToSocket }) {
  return {
    transports: link === "tcp" ? ["tcp"] : undefined,
    spinUs: waiting === "sleeping" ? 0 : undefined,
    ...(keepsToSocket && HAS_SHARED_MEMORY && { ipc: { sharedMemory: false } }),
  };
}

export async function lead(workload) {
  const worker = await createWorker(optionsFor(workload));
  const listener = await worker.listen({ host: HOST, port: 0 });
  const player = listener
    .accept()
    .then((endpoint) => createPlayer("leader", { worker, endpoint, listener }, workload));
  return { contact: listener.port, player };
}

export async function follow(workload, port) {
  const worker = await createWorker(optionsFor(workload));
  const connect = () => worker.connect({ host: HOST, port });
  return createPlayer("follower", { worker, endpoint: await connect(), connect }, workload);
}

async function createPlayer(role, connection, workload) {
  const { link, size, operation, pattern, crowd, window = 1, misaligned = false } = workload;
  const { worker, endpoint } = connection;
  await endpoint.ready;
  assert.equal(endpoint.lanes[0].transport, link, "the lane that wireup chose");
  if (link === "ipc" && HAS_SHARED_MEMORY && !workload.keepsToSocket)
    assert.equal(endpoint.lanes[0].device, "memory", endpoint.explain());

  const payload = createPayload(size, misaligned ? 1 : 0);
  const nextPayload = createPayloads(size, misaligned ? 1 : 0);
  const Memory = workload.sharedInto ? SharedArrayBuffer : ArrayBuffer;
  const nextOptions = inRotation(() => ({ into: allocate(size, misaligned ? 3 : 0, Memory) }));
  const { into } = nextOptions();
  await CROWDS[crowd]?.[role](connection);
  const loops = LOOPS[`${operation} ${pattern}`];
  const { run, received } = await loops[role]({
    worker,
    endpoint,
    payload,
    nextPayload,
    into,
    nextOptions,
    window,
  });
  return {
    run,
    verify() {
      if (received === undefined) return;
      assert.ok(payload.equals(received()), "the last message arrived changed");
      into.fill(0);
    },
    close: () => worker.close(),
  };
}

async function offerRegion({ worker, endpoint }, bytes) {
  const { address, length, rkey } = worker.mapMemory(bytes);
  const header = new BigUint64Array([address, BigInt(length)]);
  await endpoint.tagSend(REGION_TAG, [header, rkey]);
}

async function acceptRegion({ worker, endpoint }) {
  const { data } = await worker.tagRecv(REGION_TAG);
  const [address, length] = new BigUint64Array(data.buffer, data.byteOffset, 2);
  return endpoint.remoteMemory({ address, length: Number(length), rkey: data.subarray(16) });
}

/** Lets a loop await the next active message. */
function activeMessages(worker) {
  let deliver;
  worker.onAm(AM_ID, ({ data }) => deliver(data));
  const expect = (resolve) => (deliver = resolve);
  return () => new Promise(expect);
}

const passive = async () => {};

const tagSender = ({ endpoint, nextPayload, window }) => ({
  run: windowed(window, async (count) => {
    for (let i = 0; i < count; i++) await endpoint.tagSend(TAG, nextPayload());
  }),
});

const tagReceiver = ({ worker, into, nextOptions, window }) => ({
  received: () => into,
  run: windowed(window, async (count) => {
    for (let i = 0; i < count; i++) await worker.tagRecv(TAG, nextOptions());
  }),
});

const LOOPS = {
  "tag ping-pong": {
    leader: ({ worker, endpoint, payload, into }) => ({
      received: () => into,
      async run(count, laps) {
        const options = { into };
        for (let i = 0; i < count; i++) {
          await endpoint.tagSend(TAG, payload);
          await worker.tagRecv(TAG, options);
          laps?.mark();
        }
      },
    }),
    follower: ({ worker, endpoint, payload, into }) => ({
      received: () => into,
      async run(count) {
        const options = { into };
        for (let i = 0; i < count; i++) {
          await worker.tagRecv(TAG, options);
          await endpoint.tagSend(TAG, payload);
        }
      },
    }),
  },

  "am ping-pong": {
    leader({ worker, endpoint, payload }) {
      const next = activeMessages(worker);
      let last;
      return {
        received: () => last,
        async run(count, laps) {
          for (let i = 0; i < count; i++) {
            const answer = next();
            await endpoint.amSend(AM_ID, payload);
            last = await answer;
            laps?.mark();
          }
        },
      };
    },
    follower({ worker, endpoint }) {
      worker.onAm(AM_ID, ({ data }) => endpoint.amSend(AM_ID, data));
      return { run: passive };
    },
  },

  "tag stream": {
    leader: tagSender,
    follower: tagReceiver,
  },

  "tag per-turn": {
    leader: ({ endpoint, payload }) => ({
      async run(count) {
        for (let i = 0; i < count; i++) {
          await endpoint.tagSend(TAG, payload);
          await nextTurn();
        }
      },
    }),
    follower: tagReceiver,
  },

  "tag echo": {
    leader: ({ endpoint, window }) => ({
      run: windowed(window, async (count) => {
        for (let i = 0; i < count; i++) {
          await endpoint.tagSendObject(TAG, SMALL_OBJECT);
          assert.equal((await endpoint.tagRecvObject(TAG)).value.id, SMALL_OBJECT.id);
        }
      }),
    }),
    follower: ({ endpoint }) => ({
      async run(count) {
        for (let i = 0; i < count; i++)
          await endpoint.tagSendObject(TAG, (await endpoint.tagRecvObject(TAG)).value);
      },
    }),
  },

  "onTag stream": {
    leader: ({ endpoint, payload }) => ({
      // A send's promise stands for those before it, as a small one is copied or queued in order.
      async run(count) {
        for (let left = count; left > 0; left--) {
          const sent = endpoint.tagSend(TAG, payload);
          if (left % BURST === 1) await sent;
        }
      },
    }),
    follower({ worker }) {
      let left, last, finish;
      worker.onTag(TAG, ({ data }) => {
        if (--left > 0) return;
        last = data;
        finish();
      });
      return {
        received: () => last,
        run(count) {
          left = count;
          return new Promise((resolve) => (finish = resolve));
        },
      };
    },
  },

  "put stream": {
    async leader(context) {
      const { endpoint, payload, window } = context;
      const remote = await acceptRegion(context);
      const putAll = windowed(window, async (count) => {
        for (let i = 0; i < count; i++) await remote.put(0, payload);
      });
      return { run: (count) => putAll(count).then(() => endpoint.flush()) };
    },
    async follower(context) {
      await offerRegion(context, context.into);
      return { run: passive, received: () => context.into };
    },
  },

  "get stream": {
    async leader(context) {
      const { into, window } = context;
      const remote = await acceptRegion(context);
      return {
        received: () => into,
        run: windowed(window, async (count) => {
          for (let i = 0; i < count; i++) await remote.get(0, into);
        }),
      };
    },
    async follower(context) {
      await offerRegion(context, context.payload);
      return { run: passive };
    },
  },

  "fetch-add round-trip": {
    async leader(context) {
      const remote = await acceptRegion(context);
      let added = 0;
      return {
        async run(count, laps) {
          let previous;
          for (let i = 0; i < count; i++) {
            previous = await remote.atomic64("add", 0, 1n);
            laps?.mark();
          }
          added += count;
          assert.equal(previous, BigInt(added - 1));
        },
      };
    },
    async follower(context) {
      await offerRegion(context, context.into);
      return { run: passive };
    },
  },
};
