// The counterpart of UCX's ucp_hello_world: two workers connect by address, and the server sends
// the client a string. Either side can be the C program.
//
//   node examples/hello-world.js                 the server
//   node examples/hello-world.js -n 127.0.0.1    the client
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { parseArgs } from "node:util";
import { createWorker } from "ucxjs";

const TAG = 0x1337a880;

const { values: options } = parseArgs({
  options: {
    server: { type: "string", short: "n" },
    listen: { type: "string", short: "l", default: "127.0.0.1" },
    port: { type: "string", short: "p", default: "13337" },
  },
});
const port = Number(options.port);

const worker = await createWorker();
try {
  await (options.server ? runClient() : runServer());
} finally {
  await worker.close();
}

async function runServer() {
  // UCX leaves it to the application to get the first address across. Here a plain socket does.
  const server = createServer().listen(port, options.listen);
  const [socket] = await once(server, "connection");
  server.close();
  socket.write(withLength(await worker.getAddress({ native: true })));

  const { data } = await worker.tagRecv(TAG);
  const client = await worker.connect({ address: data.subarray(8), errorMode: "none" });
  await client.tagSend(TAG, withLength(Buffer.from("Hello from Node\0")));
  await client.close();
  await barrier(socket);
}

async function runClient() {
  const socket = connect(port, options.server);
  const length = Number((await read(socket, 8)).readBigUInt64LE());
  const server = await worker.connect({ address: await read(socket, length), errorMode: "none" });
  await server.tagSend(TAG, withLength(await worker.getAddress({ native: true })));

  const { data } = await worker.tagRecv(TAG);
  console.log(`Received: ${new TextDecoder().decode(data.subarray(8, -1))}`);
  await server.close();
  await barrier(socket);
}

/** The C program's messages start with a 64-bit length. */
function withLength(bytes) {
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(bytes.length)).buffer), bytes]);
}

/** Keeps each worker alive until the other has closed its endpoint. */
async function barrier(socket) {
  socket.write(Buffer.alloc(4));
  await read(socket, 4);
  socket.end();
}

async function read(socket, length) {
  for (;;) {
    const bytes = socket.read(length);
    if (bytes?.length === length) return bytes;
    if (bytes || socket.readableEnded) throw new Error("The other side left early.");
    await once(socket, "readable");
  }
}
