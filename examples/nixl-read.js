// Reads an array out of a NIXL agent's memory, and then notifies that agent.
//
//   python examples/nixl-read.py 8888
//   node examples/nixl-read.js 8888 [HOST]
import { createWorker, escapeText } from "ucxjs";
import { createAgent } from "ucxjs/nixl";

const [port = 8888, host] = process.argv.slice(2);

const worker = await createWorker();
try {
  const agent = await createAgent(worker, "reader");
  const remote = await agent.addRemote({ host, port });
  const [{ address, length }] = remote.regions;
  const into = new Float32Array(length / Float32Array.BYTES_PER_ELEMENT);
  await remote.read([{ address, into }], { notify: "done" });
  console.log(`${escapeText(remote.name)} has ${into.join(", ")}`);
  await agent.close();
} finally {
  await worker.close();
}
