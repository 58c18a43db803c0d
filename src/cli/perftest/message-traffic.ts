// What the tag, stream and active message tests send. Only the counts matter, never the content.
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Endpoint, Worker } from "../../index.js";
import type { Buffers, MessageBuffer } from "./buffers.js";
import type { TestParams } from "./params.js";
import type { OneWayTraffic, PingPongTraffic } from "./patterns.js";
import type { Dialect } from "./versions.js";
import { Window } from "./window.js";

export interface TrafficContext {
  readonly worker: Worker;
  readonly endpoint: Endpoint;
  readonly params: TestParams;
  readonly dialect: Dialect;
  readonly buffers: Buffers;
  /** Fails the test, which aborts `signal`. */
  readonly fail: (cause: unknown) => void;
  readonly signal: AbortSignal;
}

export type MessageTraffic = PingPongTraffic & OneWayTraffic;

const TAG = 0x1337a880;
const AM_ID = 1;
/** Up to here a fresh slice for an active message costs less than a promise to receive it. */
const SMALL_AM_BYTES = 1024;

/** One way of sending messages. */
interface Channel {
  readonly send: (data: MessageBuffer["data"]) => Promise<unknown>;
  readonly receive: () => Promise<unknown>;
  readonly receiveMany: (count: number) => Promise<void>;
  /** The ack is one byte, or from native with -D iov the whole first piece. */
  readonly receiveAck: () => Promise<unknown>;
}

export function tagTraffic(context: TrafficContext): MessageTraffic {
  const { worker, endpoint, params, buffers, fail, signal } = context;
  const sendOptions = { sync: params.test.operation === "tagSync" };
  const matching = params.wildcardTag ? { mask: 0 } : {};
  const receiveOptions = { ...matching, into: buffers.receive.data };

  const post = (): Promise<unknown> => worker.tagRecv(TAG, receiveOptions);
  async function probeThenPost(): Promise<void> {
    while (!worker.tagProbe(TAG, matching)) {
      signal.throwIfAborted();
      await nextTurn();
    }
    await post();
  }
  const receives = new Window(params.probeFirst ? 1 : params.window, fail);
  const receive = params.probeFirst ? probeThenPost : post;

  return messageTraffic(context, {
    send: (data) => endpoint.tagSend(TAG, data, sendOptions),
    receive,
    async receiveMany(count) {
      for (let posted = 0; posted < count; posted++) {
        if (receives.full) await receives.room();
        receives.add(receive());
      }
      await receives.drained();
    },
    receiveAck: () => worker.tagRecv(TAG),
  });
}

export function streamTraffic(context: TrafficContext): MessageTraffic {
  const { endpoint, params, buffers } = context;
  const size = buffers.receive.bytes.length;
  const fillOptions = { into: buffers.receive.data };

  async function takeBytes(total: number): Promise<void> {
    for (let taken = 0; taken < total;) {
      const bytes = await endpoint.streamRecv();
      if (!bytes) throw new Error("the stream ended in the middle of the test");
      taken += bytes.length;
    }
  }
  const fill = (): Promise<unknown> => endpoint.streamRecv(fillOptions);
  async function fillRepeatedly(count: number): Promise<void> {
    for (let filled = 0; filled < count; filled++) await fill();
  }

  return messageTraffic(context, {
    send: (data) => endpoint.streamSend(data),
    receive: params.streamInPlace ? () => takeBytes(size) : fill,
    receiveMany: params.streamInPlace ? (count) => takeBytes(count * size) : fillRepeatedly,
    receiveAck: () => takeBytes(1),
  });
}

export function amTraffic(context: TrafficContext): MessageTraffic {
  const { worker, endpoint, params, buffers, fail } = context;
  const sendOptions = { header: new Uint8Array(params.amHeaderSize), reply: false };
  const arrivals = new Arrivals();

  if (params.copyAmData || buffers.receive.bytes.length > SMALL_AM_BYTES) {
    const receiveOptions = { into: buffers.receive.data };
    worker.onAm(AM_ID, (message) => void message.receive(receiveOptions).then(arrivals.add, fail), {
      deferred: true,
    });
  } else {
    worker.onAm(AM_ID, arrivals.add);
  }

  return messageTraffic(context, {
    send: (data) => endpoint.amSend(AM_ID, data, sendOptions),
    receive: () => arrivals.take(1),
    receiveMany: (count) => arrivals.take(count),
    receiveAck: () => arrivals.take(1),
  });
}

function messageTraffic({ dialect, buffers }: TrafficContext, channel: Channel): MessageTraffic {
  const { data } = buffers.send;
  return {
    send: () => channel.send(data),
    receive: channel.receive,
    async serve(iterations) {
      await channel.receiveMany(iterations);
      if (dialect.acknowledgesRuns) await channel.send(new Uint8Array(1));
    },
    async conclude() {
      if (dialect.acknowledgesRuns) await channel.receiveAck();
    },
  };
}

/** Counts the calls of a handler for one waiter. */
class Arrivals {
  /** Negative while the waiter has asked for more than have come. */
  private surplus = 0;
  private wake: (() => void) | undefined;

  readonly add = (): void => {
    if (++this.surplus === 0) this.wake?.();
  };

  take(count: number): Promise<void> {
    this.surplus -= count;
    return this.surplus >= 0 ? Promise.resolve() : new Promise((resolve) => (this.wake = resolve));
  }
}
