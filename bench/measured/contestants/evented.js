// The loops of the rivals that deliver by callback. They answer from inside the callback and so
// pay for no promise per message.
import { setImmediate as nextTurn } from "node:timers/promises";
import { createPayload, createPayloads } from "../payload.js";

const MAX_BURST_MESSAGES = 1024;
const MAX_BURST_BYTES = 256 * 1024;
const POLLING_TURNS = 100;

/**
 * A channel has `send(payload)`; `sendBurst(payload, count)`, which resolves when more may be
 * sent; `onMessages(handler)`, where the handler gets how many arrived; and `close()`.
 */
export function eventedPlayer(role, { pattern, size, waiting }, channel) {
  const payload = createPayload(size);
  if (waiting === "polling") pollAfterMessages(channel);
  const run = LOOPS[pattern][role](channel, payload);
  return { run, close: () => channel.close() };
}

/** Keeps the event loop turning for a while after each message, so that the thread does not sleep. */
function pollAfterMessages(channel) {
  const onMessages = channel.onMessages.bind(channel);
  let turnsLeft = 0;
  const turn = () => --turnsLeft > 0 && setImmediate(turn);
  channel.onMessages = (handler) =>
    onMessages((count) => {
      if (turnsLeft === 0) setImmediate(turn);
      turnsLeft = POLLING_TURNS;
      handler(count);
    });
}

function counting(channel) {
  let left, finish;
  channel.onMessages((arrived) => {
    left -= arrived;
    if (left === 0) finish();
  });
  return (count) => {
    left = count;
    return new Promise((resolve) => (finish = resolve));
  };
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
      const nextPayload = createPayloads(payload.length);
      return async (count) => {
        for (let left = count; left > 0; left -= burst) {
          await channel.sendBurst(nextPayload(), Math.min(burst, left));
        }
      };
    },
    follower: counting,
  },

  "per-turn": {
    leader: (channel, payload) => async (count) => {
      for (let i = 0; i < count; i++) {
        channel.send(payload);
        await nextTurn();
      }
    },
    follower: counting,
  },
};
