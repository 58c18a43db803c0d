// One run of perftest's tag_lat or tag_bw. The measuring side orders it on the channel itself.
import { ignore } from "../../base/errors.js";
import { type Averages, Meter } from "../perftest/meter.js";
import { oneWay, pingPong } from "../perftest/patterns.js";
import { Window } from "../perftest/window.js";
import type { Channel } from "./channels.js";

export const SIZES = [3, 6, 9, 12, 15, 18, 20, 22].map((power) => 2 ** power);

export interface Run {
  readonly size: number;
  readonly isPingPong: boolean;
  readonly iterations: number;
}

const ORDER_BYTES = 12;
const WINDOW = 32;
const ACK = new Uint8Array(1);
const buffers = new Map<number, readonly [send: Uint8Array, receive: Uint8Array]>();

export async function timeRun(channel: Channel, run: Run): Promise<Averages> {
  const order = Buffer.alloc(ORDER_BYTES);
  [run.size, Number(run.isPingPong), run.iterations].forEach((field, index) =>
    order.writeUInt32LE(field, 4 * index),
  );
  await channel.send(order);
  return play(channel, run, true);
}

/** Plays the other side of every run that is ordered, until the channel fails. */
export async function answerRuns(channel: Channel): Promise<never> {
  for (;;) {
    const order = Buffer.from((await channel.receive(new Uint8Array(ORDER_BYTES))).data);
    const size = order.length === ORDER_BYTES ? order.readUInt32LE(0) : 0;
    if (!SIZES.includes(size)) throw new Error("it is not this version of ucxjs bench");
    await play(channel, { size, isPingPong: order[4] === 1, iterations: order.readUInt32LE(8) });
  }
}

async function play(channel: Channel, run: Run, leads = false): Promise<Averages> {
  const { size, isPingPong, iterations } = run;
  const [bytes, into] = buffersOf(size);
  const traffic = {
    send: () => channel.send(bytes),
    receive: () => channel.receive(into),
    conclude: () => channel.receive(ACK).then(ignore),
    async serve() {
      const receives = new Window(WINDOW, ignore);
      for (let posted = 0; posted < iterations; posted++) {
        if (receives.full) await receives.room();
        receives.add(channel.receive(into));
      }
      await receives.drained();
      await channel.send(ACK);
    },
  };
  // In perftest the server opens a ping-pong, and the client a one-way run.
  const workload = isPingPong
    ? pingPong(traffic, leads ? "server" : "client", new Window(1, ignore))
    : oneWay(traffic, leads ? "client" : "server", new Window(WINDOW, ignore));
  const messagesPerIteration = isPingPong ? 2 : 1;
  const meter = new Meter({ iterations, messagesPerIteration, messageSize: size, percentile: 50 });
  await workload.run(iterations, meter);
  return meter.result().overall;
}

function buffersOf(size: number): readonly [Uint8Array, Uint8Array] {
  // Untouched pages all map to the kernel's zero page, which would flatter a copy.
  const pair = buffers.get(size) ?? [new Uint8Array(size).fill(1), new Uint8Array(size)];
  buffers.set(size, pair);
  return pair;
}
