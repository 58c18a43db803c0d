// A server for UCX's io_demo, which imitates a storage client: it asks to read and write blocks.
//
//   node examples/io-demo-server.js [-A] [-q]
//   io_demo 127.0.0.1:1337 -o read,write [-A] [-q]
//
// -A uses active messages instead of tags, and -q checks the data. Give both sides the same.
import { parseArgs } from "node:util";
import { createWorker } from "ucxjs";

const [READ, WRITE, READ_DONE, WRITE_DONE] = [0, 1, 2, 3];
const OPERATION_OFFSET = 20;
const AM_ID = 0;

const { values: options } = parseArgs({
  options: {
    listen: { type: "string", short: "l", default: "127.0.0.1" },
    port: { type: "string", short: "p", default: "1337" },
    am: { type: "boolean", short: "A" },
    validate: { type: "boolean", short: "q" },
  },
});

const worker = await createWorker({ onError: report });
if (options.am) worker.onAm(AM_ID, serveActiveMessage);
const listener = await worker.listen({ host: options.listen, port: Number(options.port) });
console.log(`Listening on port ${listener.port}`);
process.once("SIGINT", () => worker.close());

let clientCount = 0;
for await (const request of listener) {
  const endpoint = request.accept();
  if (!options.am) serveTags(endpoint, ++clientCount).catch(report);
}

/** The request is the header, and the block is the data. */
async function serveActiveMessage({ header, data, endpoint }) {
  const request = parseRequest(header);
  if (request.operation === WRITE) {
    checkBlock(request, data);
    await endpoint.amSend(AM_ID, new Uint8Array(), { header: response(header, WRITE_DONE) });
  } else if (request.operation === READ) {
    await endpoint.amSend(AM_ID, blockFor(request), { header: response(header, READ_DONE) });
  }
}

/** Each side picks an id for the connection, and the tags it is sent carry that id. */
async function serveTags(endpoint, ourId) {
  await endpoint.streamSend(Uint32Array.of(ourId));
  const theirId = Buffer.from(await endpoint.streamRecv({ length: 4 })).readUInt32LE();
  const controlTag = (id) => (1n << 63n) | (BigInt(id) << 32n);
  const dataTag = (id, { serial }) => (BigInt(id) << 32n) | BigInt(serial);

  endpoint.onTag(controlTag(ourId), async ({ data: control }) => {
    const request = parseRequest(control);
    if (request.operation === WRITE) {
      checkBlock(request, (await endpoint.tagRecv(dataTag(ourId, request))).data);
      await endpoint.tagSend(controlTag(theirId), response(control, WRITE_DONE));
    } else if (request.operation === READ) {
      await endpoint.tagSend(dataTag(theirId, request), blockFor(request));
      await endpoint.tagSend(dataTag(theirId, request), response(control, READ_DONE));
    }
  });
}

function parseRequest(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  return {
    connection: view.getUint16(0, true),
    size: Number(view.getBigUint64(8, true)),
    serial: view.getUint32(16, true),
    operation: view.getUint8(OPERATION_OFFSET),
  };
}

function response(request, operation) {
  return request.with(OPERATION_OFFSET, operation);
}

/** What io_demo expects a block to hold: numbered 8-byte records, then a counting tail. */
function blockFor({ connection, size, serial }) {
  const block = Buffer.alloc(size);
  const tail = size - (size % 8);
  for (let at = 0; at < tail; at += 8) {
    block.writeUInt16LE((at / 8) & 0xffff, at);
    block.writeUInt16LE(connection, at + 2);
    block.writeUInt32LE(serial, at + 4);
  }
  for (let at = tail; at < size; at++) block[at] = at - tail;
  return block;
}

function checkBlock(request, data) {
  if (options.validate && !blockFor(request).equals(data)) {
    throw new Error(`block ${request.serial} is corrupt`);
  }
}

function report(error) {
  console.error(`Failed: ${error.message}`);
}
