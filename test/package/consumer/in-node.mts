// Compiled against the installed declarations, and never run.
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
