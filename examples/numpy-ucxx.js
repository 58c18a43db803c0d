// Sends a matrix to NumPy, through UCXX, and gets the sums of its columns back.
//
//   python examples/numpy-ucxx.py 13337
//   node examples/numpy-ucxx.js 13337 [HOST]
import { createWorker } from "ucxjs";
import { connectPython } from "ucxjs/python";

const [port = 13337, host] = process.argv.slice(2);
const [rows, columns] = [2, 3];

const worker = await createWorker();
try {
  const peer = await connectPython(worker, { host, port });
  // An array travels as its memory alone, so its shape goes first.
  await peer.send(Uint32Array.of(rows, columns));
  await peer.send(Float64Array.of(1, 2, 3, 4, 5, 6));
  const sums = new Float64Array(columns);
  await peer.recv({ into: sums });
  console.log(`Column sums: ${sums.join(", ")}`);
  await peer.close();
} finally {
  await worker.close();
}
