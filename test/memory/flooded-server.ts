// A server with a heap of 128 MiB and default options, which receives no tag until it is told to.
import { expect } from "vitest";
import { MIB, pattern } from "../support/bytes.js";
import { testWorker } from "../support/lanes.js";
import { measured } from "./support.js";

export const HEAP_MIB = 128;
/** Active message ids. */
const [ECHO, READ] = [1, 2];

async function server(ucx, { lane, total, ECHO, READ }, { tell }) {
  const worker = await ucx.createWorker({ onWarning() {} });
  const http = process.getBuiltinModule("node:http").createServer();
  await new Promise((resolve) => http.listen(0, "127.0.0.1", resolve));
  const [plain, web] = [await worker.listen(), await worker.listen({ server: http })];
  for (const listener of [plain, web])
    void (async () => {
      for await (const request of listener) request.accept();
    })();
  worker.onAm(ECHO, ({ data, endpoint }) => endpoint.tagSend(ECHO, data));
  const told = new Promise((resolve) => worker.onAm(READ, resolve));
  tell(lane === "ws" ? { url: `ws://127.0.0.1:${web.port}` } : { port: plain.port });
  await told;
  const next = new Map();
  let [bytes, outOfOrder] = [0, 0];
  for (let count = 0; count < total; count++) {
    const { tag, length, endpoint } = await worker.tagRecv(0, { mask: 0 });
    if (tag !== (next.get(endpoint) ?? 0n)) outOfOrder++;
    next.set(endpoint, tag + 1n);
    bytes += length;
  }
  tell({ bytes, outOfOrder, senders: next.size });
}

/** `total` is the number of messages that `read` waits for. */
export async function startServer(lane, total) {
  const { heard } = measured(server, { lane, total, ECHO, READ }, HEAP_MIB);
  const target = await heard();
  return {
    target,
    /** Checks that a new, well-behaved client is served. Gives the means to have the rest read. */
    async visit() {
      const polite = await (await testWorker()).connect(target);
      for (const size of [0, 8, 100_000, MIB]) {
        const echo = polite.tagRecv(ECHO);
        await polite.amSend(ECHO, pattern(size));
        expect((await echo).length).toBe(size);
      }
      return { read: () => polite.amSend(READ, pattern(0)).then(heard) };
    },
  };
}
