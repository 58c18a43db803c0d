// Prints its address, dials the one that it is given, and ends once it has heard from that worker.
import { once } from "node:events";
import { createWorker } from "ucxjs";

const worker = await createWorker();
console.log(`address ${Buffer.from(await worker.getAddress()).toString("hex")}.`);
const [line] = await once(process.stdin, "data");
process.stdin.destroy();
const endpoint = await worker.connect({ address: Buffer.from(`${line}`, "hex") });
await endpoint.tagSendObject(1, "heard");
console.log((await endpoint.tagRecvObject(1)).value);
await worker.close();
