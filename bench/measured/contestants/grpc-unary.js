// Unary calls of @grpc/grpc-js. The object goes as JSON.
import assert from "node:assert/strict";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { SMALL_OBJECT } from "../payload.js";
import { windowed } from "../windowed.js";
import { bind, dial, OPTIONS } from "./grpc.js";

const serialize = (value) => Buffer.from(JSON.stringify(value));
const SERVICE = {
  echo: {
    path: "/Bench/Echo",
    requestSerialize: serialize,
    requestDeserialize: JSON.parse,
    responseSerialize: serialize,
    responseDeserialize: JSON.parse,
  },
};

export async function lead() {
  const server = new grpc.Server(OPTIONS);
  server.addService(SERVICE, { echo: ({ request }, answer) => answer(null, request) });
  const player = { run: async () => {}, close: () => server.forceShutdown() };
  return { contact: await bind(server), player };
}

export function follow({ window }, port) {
  const client = dial(SERVICE, port);
  const echo = promisify(client.echo.bind(client));
  const run = windowed(window, async (count) => {
    for (let i = 0; i < count; i++) assert.equal((await echo(SMALL_OBJECT)).id, SMALL_OBJECT.id);
  });
  return { run, close: () => client.close() };
}
