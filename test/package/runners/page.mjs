/* global document, location */
// The bundler picks the browser's entry by itself.
import { createWorker } from "ucxjs";

const worker = await createWorker();
const server = await worker.connect({ url: new URL("/ucx", location.href) });
await server.tagSendObject(
  1,
  { from: "a page", floats: Float32Array.of(1.5) },
  { richTypes: true },
);
document.body.textContent = (await server.tagRecvObject(1)).value;
