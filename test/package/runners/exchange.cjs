// What every consumer does with the package that it is given: traffic of each kind, on each lane.
const { once } = require("node:events");
const { createServer } = require("node:http");

async function join(lane, a, b) {
  if (lane === "self") return a.connect({ address: await a.getAddress() });
  const server = lane === "ws" ? createServer().listen(0, "127.0.0.1").unref() : undefined;
  if (server) await once(server, "listening");
  const listener = await b.listen(server ? { server } : {});
  const target = server ? { url: `ws://127.0.0.1:${listener.port}` } : { port: listener.port };
  const [endpoint] = await Promise.all([a.connect(target), listener.accept()]);
  server?.close();
  return endpoint;
}

async function exchangeOn(lane, { createWorker }) {
  const options = { transports: ["shm", "ipc"].includes(lane) ? [lane, "tcp"] : [lane] };
  const a = await createWorker(options);
  const b = lane === "self" ? a : await createWorker(options);
  const endpoint = await join(lane, a, b);
  b.onTag(1, ({ data, endpoint }) => endpoint.tagSend(2, data));
  let bytes = 0;
  for (const size of [...new Array(200).fill(8), 3_000_000]) {
    const [echo] = await Promise.all([
      endpoint.tagRecv(2),
      endpoint.tagSend(1, new Uint8Array(size)),
    ]);
    bytes += echo.length;
  }
  const rich = { richTypes: true };
  const sent = [Float32Array.of(1.5), new Date(5), new RangeError("far"), new Map([[1, 2]])];
  await endpoint.tagSendObject(3, sent, rich);
  const [floats, date, error, map] = (await b.tagRecvObject(3, rich)).value;
  const values = [floats.constructor.name, floats[0], date.getTime(), error.name, map.get(1)];
  await Promise.all([a.close(), b.close()]);
  return `${endpoint.lanes[0].transport} ${bytes} ${values.join()}`;
}

const LANES = ["self", "shm", "ipc", "tcp", "ws"];

module.exports = async function exchange(ucxjs) {
  for (const lane of LANES) {
    const outcome = await exchangeOn(lane, ucxjs);
    if (outcome !== `${lane} 3001600 Float32Array,1.5,5,RangeError,2`) throw new Error(outcome);
  }
  return "exchanged";
};
