// The loops of the rivals that deliver by callback. They answer from inside the callback and so
// pay for no promise per message.
import { createPayload } from "../payload.js";

const MAX_BURST_MESSAGES = 1024;
const MAX_BURST_BYTES = 256 * 1024;

/**
 * A channel has `send(payload)`; `sendBurst(payload, count)`, which resolves when more may be
 * sent; `onMessages(handler)`, where the handler gets how many arrived; and `close()`.
 */
export function eventedPlayer(role, { pattern, size }, channel) {
  const payload = createPayload(size);
  const run = LOOPS[pattern][role](channel, payload);
  return { run, close: () => channel.close() };
}

const LOOPS = {
  "ping-pong": {
    leader(channel, payload) {
      let left, marks, finish;
      channel.onMessages(() => {
        marks?.mark();
        if (--left > 0) channel.send(payload);
        else finish();
      });
      return (count, laps) => {
        left = count;
        marks = laps;
        channel.send(payload);
        return new Promise((resolve) => (finish = resolve));
      };
    },
    follower(channel, payload) {
      channel.onMessages(() => channel.send(payload));
      return async () => {};
    },
  },

  stream: {
    leader(channel, payload) {
      const burst = Math.min(MAX_BURST_MESSAGES, Math.ceil(MAX_BURST_BYTES / payload.length));
      return async (count) => {
        for (let left = count; left > 0; left -= burst) {
          await channel.sendBurst(payload, Math.min(burst, left));
        }
      };
    },
    follower(channel) {
      let left, finish;
      channel.onMessages((arrived) => {
        left -= arrived;
        if (left === 0) finish();
      });
      return (count) => {
        left = count;
        return new Promise((resolve) => (finish = resolve));
      };
    },
  },
};
