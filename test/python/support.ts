import { connectPython, listenPython } from "../../src/python.js";
import { testWorker } from "../support/lanes.js";
import { HANDSHAKES } from "./vectors.js";

/** As towards Python: UCX's own protocol, with its threshold. */
export const LIKE_PYTHON = { extensions: false, rendezvousThreshold: 8192 };

export async function joinPeers(library, options = {}) {
  const [near, far] = [await testWorker(options), await testWorker(options)];
  const listener = await listenPython(far, { library });
  const client = await connectPython(near, { port: listener.port });
  return { near, far, listener, client, server: await listener.accept() };
}

/** A peer of a bare endpoint, which has announced `record`. `send` puts a message on its tag. */
export async function joinBare(record: Uint8Array = HANDSHAKES[0].record, options = {}) {
  const [worker, bareWorker] = [await testWorker(options), await testWorker(LIKE_PYTHON)];
  const listener = await bareWorker.listen();
  const connecting = connectPython(worker, { port: listener.port });
  const bare = await listener.accept();
  await bare.streamSend(record);
  const peer = await connecting;
  const answer = Buffer.from((await bare.streamRecv({ length: record.length }))!);
  const send = (data) => bare.tagSend(answer.readBigUInt64LE(), data);
  return { worker, bareWorker, peer, bare, answer, send };
}
