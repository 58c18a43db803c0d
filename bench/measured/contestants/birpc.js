// birpc over a MessageChannel, without its timer for each call.
import assert from "node:assert/strict";
import { createBirpc } from "birpc";
import { SMALL_OBJECT } from "../payload.js";
import { windowed } from "../windowed.js";

function connect(port, functions) {
  const post = (data) => port.postMessage(data);
  return createBirpc(functions, {
    post,
    on: (handler) => port.on("message", handler),
    timeout: -1,
  });
}

export function lead({ window = 1 }) {
  const { port1, port2 } = new MessageChannel();
  const peer = connect(port1, {});
  const run = windowed(window, async (count) => {
    for (let i = 0; i < count; i++)
      assert.equal((await peer.echo(SMALL_OBJECT)).id, SMALL_OBJECT.id);
  });
  return { contact: port2, player: { run, close: () => port1.close() } };
}

export function follow(_, port) {
  connect(port, { echo: (value) => value });
  return { run: async () => {}, close: () => port.close() };
}
