// Arrow Flight needs no module of ours. A batch of one uint8 column has its bytes as its body.
import { expect, test } from "vitest";
import { testWorker } from "../../support/lanes.js";
import { pattern } from "../peer/pattern.js";
import {
  decodePairs,
  encodeMetadata,
  encodePairs,
  frameReader,
  frameWriter,
  Kind,
  protobufField,
} from "./flight-wire.js";
import { check, SIZES } from "./sizes.js";
import { startPython } from "./start.js";

/** Arrow sends no batch for an empty table. */
const BATCH_SIZES = SIZES.filter((size) => size > 0);
const OK = { "flight-status": "0", "flight-message": "" };
const padded = (size: number) => Math.ceil(size / 8) * 8;

async function startFlight() {
  const py = startPython("flight");
  await py(`
    import ctypes, sys
    import pyarrow as pa, pyarrow.flight as flight
    transport = ctypes.CDLL(sys.prefix + "/lib/libarrow_flight_transport_ucx.so")
    transport._ZN5arrow6flight9transport3ucx19InitializeFlightUcxEv()

    def batch(seed, size):
        return pa.record_batch([pa.array(pattern(seed, size))], names=["bytes"])

    def check_table(table, seed, size):
        check(table["bytes"].to_numpy(), seed, size)`);

  /** Node has no Arrow, so Python describes each batch, and Node gives its bytes. */
  async function writeBatch(write, seed: number, size: number, command?: string) {
    const [schema, batch] = (await py(`
      parts = [batch(0, ${size}).schema, batch(0, ${size})]
      [pa.ipc.read_message(part.serialize()).metadata.hex().decode() for part in parts]`)) as string[];
    await write(Kind.Metadata, encodeMetadata(Buffer.from(schema!, "hex"), command));
    await write(Kind.Metadata, encodeMetadata(Buffer.from(batch!, "hex")));
    await write(Kind.Body, Buffer.concat([pattern(seed, size)], padded(size)));
  }
  return { py, writeBatch };
}

async function readBatch(read, seed: number, size: number) {
  expect((await read(Kind.Metadata)).includes("bytes")).toBe(true);
  await read(Kind.Metadata);
  const body = await read(Kind.Body);
  expect(body.length).toBe(padded(size));
  check(body.subarray(0, size), seed, size);
}

test("ucxjs gets and puts batches of every size at a Flight server", async () => {
  const { py, writeBatch } = await startFlight();
  const port = (await py(`
    tables = {}
    class Server(flight.FlightServerBase):
        def do_get(self, context, ticket):
            return flight.RecordBatchStream(pa.table(batch(*map(int, ticket.ticket.split()))))
        def do_put(self, context, descriptor, reader, writer):
            tables[descriptor.command] = reader.read_all()
    server = Server("ucx://127.0.0.1:0")
    server.port`)) as number;
  const worker = await testWorker();
  const read = frameReader(worker);
  const write = frameWriter(await worker.connect({ port }));
  for (const [seed, size] of BATCH_SIZES.entries()) {
    await write(Kind.Pairs, encodePairs({ ":method:": "DoGet" }));
    await write(Kind.Bytes, protobufField(1, `${seed} ${size}`));
    await readBatch(read, seed, size);
    expect(decodePairs(await read(Kind.Pairs))).toMatchObject({ "flight-status": "0" });

    await write(Kind.Pairs, encodePairs({ ":method:": "DoPut" }));
    await writeBatch(write, seed + 100, size, `${seed}`);
    await write(Kind.Pairs, encodePairs({}));
    expect(decodePairs(await read(Kind.Pairs))).toMatchObject({ "flight-status": "0" });
    await py(`check_table(tables[b"${seed}"], ${seed + 100}, ${size})`);
  }
});

test("a Flight client gets and puts batches of every size at ucxjs", async () => {
  const { py, writeBatch } = await startFlight();
  const worker = await testWorker();
  const read = frameReader(worker);
  const listener = await worker.listen();
  await py(`
    client = flight.connect("ucx://127.0.0.1:${listener.port}")
    def get(ticket):
        return client.do_get(flight.Ticket(ticket)).read_all()
    def put(batch):
        writer, _ = client.do_put(flight.FlightDescriptor.for_command("put"), batch.schema)
        writer.write_batch(batch)
        writer.close()`);
  let write;
  for (const [seed, size] of BATCH_SIZES.entries()) {
    await py(`getting = asyncio.create_task(asyncio.to_thread(get, "${seed}"))`);
    // The client connects at its first call.
    write ??= frameWriter(await listener.accept());
    expect(decodePairs(await read(Kind.Pairs))).toEqual({ ":method:": "DoGet" });
    expect(await read(Kind.Bytes)).toEqual(protobufField(1, `${seed}`));
    await writeBatch(write, seed, size);
    await write(Kind.Pairs, encodePairs(OK));
    await py(`check_table(await getting, ${seed}, ${size})`);

    const put = py(`put(batch(${seed + 100}, ${size}))`);
    expect(decodePairs(await read(Kind.Pairs))).toEqual({ ":method:": "DoPut" });
    await readBatch(read, seed + 100, size);
    expect(decodePairs(await read(Kind.Pairs))).toEqual({});
    await write(Kind.Pairs, encodePairs(OK));
    await put;
  }
});
