// The counterpart of UCX's ucp_client_server: a client connects to a listener, sends messages by
// stream, tag or active message, and gets one back. Either side can be the C program.
//
//   node examples/client-server.js -c tag                 the server, for one client
//   node examples/client-server.js -c tag -a 127.0.0.1    the client
//
// Give both sides the same -c, -s (bytes) and -i (messages). Before UCX 1.14 the C program sends
// nothing back, and expects nothing: add --no-reply.
import { EventEmitter, on } from "node:events";
import { parseArgs } from "node:util";
import { createWorker } from "ucxjs";

const TAG = 0xcafe;
const AM_ID = 0;

const { values: options } = parseArgs({
  options: {
    address: { type: "string", short: "a" },
    listen: { type: "string", short: "l", default: "127.0.0.1" },
    port: { type: "string", short: "p", default: "13337" },
    communication: { type: "string", short: "c", default: "stream" },
    size: { type: "string", short: "s", default: "16" },
    iterations: { type: "string", short: "i", default: "1" },
    "no-reply": { type: "boolean", default: false },
    "timeout-ms": { type: "string", default: "60000" },
  },
});
const port = Number(options.port);
const size = Number(options.size);
const iterations = Number(options.iterations);

/** What the C program sends: the alphabet over and over, then a zero. */
const message = Buffer.alloc(size).fill("ABCDEFGHIJKLMNOPQRSTUVWXYZ", 0, size - 1);

/** Three ways to send to an endpoint and to receive from it. */
const channels = {
  stream: (endpoint, signal) => ({
    send: (data) => endpoint.streamSend(data, { signal }),
    receive: () => endpoint.streamRecv({ length: size, signal }),
  }),
  tag: (endpoint, signal) => ({
    send: (data) => endpoint.tagSend(TAG, data, { signal }),
    receive: async () => (await endpoint.tagRecv(TAG, { signal })).data,
  }),
  am(endpoint, signal) {
    const inbox = new EventEmitter();
    const arrivals = on(inbox, "data", { signal });
    worker.onAm(AM_ID, ({ data }) => void inbox.emit("data", data));
    void endpoint.closed.then(() => inbox.emit("data", null));
    return {
      async send(data) {
        // One at a time: before UCX 1.17, the C server counts two that arrive together as one.
        await endpoint.flush({ signal });
        await endpoint.amSend(AM_ID, data, { signal });
      },
      receive: async () => (await arrivals.next()).value[0],
    };
  },
};

const worker = await createWorker({
  // After a failure it is no news that the other side has left without confirming our reply.
  onWarning: (warning) => process.exitCode || console.warn(warning.message),
});
try {
  await (options.address ? runClient() : runServer());
} catch (error) {
  console.error(`Failed: ${error.message}`);
  process.exitCode = 1;
} finally {
  await worker.close();
}

async function runClient() {
  const endpoint = await worker.connect({ host: options.address, port });
  const channel = openChannel(endpoint);
  for (let i = 0; i < iterations; i++) await channel.send(message);
  if (options["no-reply"]) {
    // The C server of UCX 1.12 walks away after its last message, without confirming it.
    await endpoint.close().catch((error) => console.log(`Not confirmed: ${error.message}`));
  } else {
    check(await channel.receive());
    await endpoint.close();
  }
  console.log(`Sent ${iterations} × ${size} bytes`);
}

async function runServer() {
  const listener = await worker.listen({ host: options.listen, port });
  console.log(`Listening on port ${listener.port}`);
  const endpoint = await listener.accept();
  const channel = openChannel(endpoint);
  for (let i = 1; i <= iterations; i++) {
    const data = await channel.receive();
    // Reply before checking: the C client waits for ever for a message of its own size.
    if (data && i === iterations && !options["no-reply"]) await channel.send(data);
    check(data);
  }
  // The end of the stream says that the client has left, and sent no more than it should.
  if (await endpoint.streamRecv().catch(() => null)) throw new Error("the client sent too much");
  console.log(`Received ${iterations} × ${size} bytes`);
}

/** With different sizes on the two sides, each may be waiting for the other. Hence the timeout. */
function openChannel(endpoint) {
  const signal = AbortSignal.timeout(Number(options["timeout-ms"]));
  return channels[options.communication](endpoint, signal);
}

function check(data) {
  if (data === null) throw new Error("the other side has left");
  if (data.length !== size) throw new Error(`expected ${size} bytes, but got ${data.length}`);
  if (!message.equals(data)) throw new Error("the message is not the expected one");
}
