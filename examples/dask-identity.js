// Asks a Dask scheduler who it is, over distributed-ucxx.
//
//   dask scheduler --protocol ucx
//   node examples/dask-identity.js ucx://127.0.0.1:8786
import { createWorker, decodeObject, encodeObject, escapeText } from "ucxjs";
import { connectPython } from "ucxjs/python";

const { hostname: host, port } = new URL(process.argv[2] ?? "ucx://127.0.0.1:8786");

const worker = await createWorker();
try {
  const peer = await connectPython(worker, { host, port });
  // Each side greets the other before any request.
  await write(peer, { compression: null, python: [3, 11, 0], "pickle-protocol": 5 });
  await read(peer);

  await write(peer, { op: "identity", reply: true });
  const { id, address, n_workers: workers, total_threads: threads } = await read(peer);
  console.log(escapeText(`${id} at ${address}: ${workers} workers, ${threads} threads`));

  await peer.send(BigUint64Array.of(1n, 0n)); // Dask's goodbye
  await peer.close();
} finally {
  await worker.close();
}

// A message is its number of frames, their GPU flags and lengths, and then the frames. The first
// frame is MessagePack, and is the only one unless the message holds arrays or pickles.
async function write(peer, message) {
  const frame = encodeObject(message, { richTypes: false });
  await peer.send(BigUint64Array.of(0n, 1n));
  await peer.send(BigUint64Array.of(0n, BigInt(frame.length)));
  await peer.send(frame);
}

async function read(peer) {
  const head = new BigUint64Array(2);
  await peer.recv({ into: head });
  if (head[1] !== 1n) throw new Error(`Expected one frame from Dask, not ${head[1]}.`);
  await peer.recv();
  return decodeObject(await peer.recv());
}
