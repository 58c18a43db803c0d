// Compiled against the installed declarations, without Node's, and never run.
import { createWorker, type Endpoint } from "ucxjs/browser";

const worker = await createWorker();
const endpoint: Endpoint = await worker.connect({ url: new URL("/ucx", location.href) });
await endpoint.tagSendObject(1, new Map(), { richTypes: true });

// @ts-expect-error Importing ucxjs/browser brings in nothing of Node's.
void Buffer;
