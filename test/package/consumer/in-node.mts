// Compiled against the installed declarations, and never run.
import { createSecureServer } from "node:http2";
import { createServer } from "node:https";
import { createWorker, UcxError, type UpgradeRequest } from "ucxjs";

await using worker = await createWorker({
  transports: ["tcp", "ws"],
  limits: { maxMessageBytes: 1 },
});
await worker.listen({
  server: createServer(),
  authorize: (request) => request.socket.bytesRead > 0,
});
await worker.listen({
  server: createServer(),
  authorize: async ({ sameOrigin }: UpgradeRequest) => sameOrigin && { grantMemory: true },
});
const endpoint = await worker.connect({ url: "wss://localhost", tls: { ca: Buffer.alloc(0) } });
endpoint.duplex().pipe(process.stdout);
export const old: bigint = await endpoint
  .remoteMemory(worker.mapMemory(new Uint8Array(8)))
  .atomic64("add", 0, 1n);
export const status: number = new UcxError("UCS_ERR_BUSY", "busy").status;

// @ts-expect-error The inside of a worker is not in the declarations.
void worker.parts;
// @ts-expect-error An Express application is a function, and not the server that runs it.
await worker.listen({ server: () => {} });
// @ts-expect-error It has to say where to.
await worker.connect({});
// @ts-expect-error And only once.
await worker.connect({ port: 1, url: "ws://localhost" });
// @ts-expect-error A native peer may have sent it before it said who it is.
worker.onTag(1, ({ data, endpoint }) => endpoint.tagSend(2, data));

endpoint.onTag(1, ({ data, endpoint }) => endpoint.tagSend(2, data));
await createWorker({ name: undefined, limits: { maxEndpoints: undefined }, onError: undefined });
await worker.connect({ port: "1", host: undefined, url: undefined, signal: undefined });
await worker.listen({ server: createSecureServer({ allowHTTP1: true }), path: undefined });
export const size: number = (await worker.tagRecvObject<{ size: number }>(1)).value.size;
