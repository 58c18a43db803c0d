// Two processes share a fixed port, and each has a port 0 of its own.
import cluster from "node:cluster";
import { once } from "node:events";
import { createWorker } from "ucxjs";

const port = Number(process.argv[2]);
const worker = await createWorker();

if (cluster.isPrimary) {
  const children = [cluster.fork(), cluster.fork()];
  const own = await Promise.all(children.map(async (child) => (await once(child, "message"))[0]));
  const servers = new Set();
  for (let left = 6; left > 0; left--)
    servers.add((await (await worker.connect({ port })).tagRecvObject(1)).value);
  console.log(`${servers.size} servers, ${new Set(own).size} own ports`);
  await worker.close();
  cluster.disconnect();
} else {
  const [shared, own] = [await worker.listen({ port }), await worker.listen()];
  process.on("disconnect", () => worker.close()).send(own.port);
  for await (const request of shared) request.accept().tagSendObject(1, process.pid);
}
