// The process of relay.ts. It agrees on memory with each side, and then only copies.
import { createWorker } from "../../src/index.js";
import { inviteToMemory, readAfterMemory } from "../../src/wireup/extended/memory.js";
import { encodeFrame, Handshake } from "../../src/wireup/handshake.js";

const { signal } = new AbortController();
const ready = createWorker({ transports: ["ipc"], spinUs: 0 });

const whole = ({ id, frame }) => encodeFrame(id, (out) => out.raw(frame.take(frame.remaining)));

/** One direction. It reads only while the other pipe takes all, and passes the end on last. */
function forward({ pipe: from, input, ended }, { pipe: to }) {
  let rest = input;
  const write = () => {
    if (rest.length > 0) rest = rest.subarray(to.write(rest, 0, rest.length));
    from.setPaused(rest.length > 0);
    if (ended && rest.length === 0) to.close();
  };
  return {
    write,
    onData(bytes, _view, start, end) {
      const blocked = rest.length > 0;
      rest = Buffer.concat([rest, bytes.subarray(start, end)]);
      if (!blocked) write();
    },
    onEnd() {
      ended = true;
      from.close();
      write();
    },
  };
}

async function relay(here, client, back) {
  const hello = whole(await client.readFrame(signal));
  await inviteToMemory(here, client, signal);
  const server = new Handshake(await here.local.connect(back, signal));
  server.write(hello);
  client.write(whole(await readAfterMemory(here, server, signal)));
  const [up, down] = [forward(client, server), forward(server, client)];
  client.pipe.attach({ ...up, destination() {}, onWritable: down.write });
  server.pipe.attach({ ...down, destination() {}, onWritable: up.write });
  up.write();
  down.write();
}

process.on("disconnect", () => process.exit());
process.on("message", async ({ front, back }) => {
  const { here } = (await ready).parts.wireup;
  const listening = await here.local.listen(front, (pipe) => {
    const client = new Handshake(pipe);
    listening.close();
    relay(here, client, back).catch(() => client.close());
  });
  process.send(front);
});
