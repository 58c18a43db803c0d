// Walks every pair of state and event, and checks what each does to the peer and tells the program.
import { describe, expect, onTestFinished, test } from "vitest";
import { UcxError } from "../../src/base/errors.js";
import { EVENTS, Lifecycle, STATES } from "../../src/protocols/peer/lifecycle.js";
import { Clock } from "../support/simulation/clock.js";
import { Thread } from "../support/simulation/thread.js";

const PATHS = {
  connecting: [],
  open: ["wired"],
  draining: ["wired", "close"],
  answering: ["wired", "goodbye"],
  leaving: ["wired", "close", "drained"],
  awaiting: ["wired", "close", "drained", "traffic"],
  departing: ["wired", "hangUp"],
  closed: ["force"],
};

// A cell is the next state, and what the peer is told to do. A dot changes nothing. An end is
// "clean", an error's code, or "code?" if that depends on whether the ledger has something open.
const TABLE = `
          | connecting            | open                  | draining               | answering            | leaving                    | awaiting | departing             | closed
  wired   | open announce         | .                     | draining announce      | .                    | leaving announce takeLeave | .        | .                     | .
  close   | draining drain        | draining drain        | .                      | .                    | .                          | .        | .                     | .
  force   | clean                 | clean                 | CANCELED?              | CANCELED?            | clean                      | clean    | CANCELED?             | .
  drained | .                     | .                     | leaving takeLeave      | clean takeLeave      | .                          | .        | .                     | .
  goodbye | .                     | answering drain       | answering              | .                    | clean                      | clean    | .                     | .
  hangUp  | departing stopSending | departing stopSending | departing stopSending  | .                    | .                          | .        | departing stopSending | .
  parted  | CONNECTION_RESET?     | CONNECTION_RESET?     | CONNECTION_RESET?      | .                    | clean                      | clean    | CONNECTION_RESET?     | .
  laneEnd | CONNECTION_RESET      | CONNECTION_RESET      | CONNECTION_RESET       | CONNECTION_RESET?    | clean                      | clean    | CONNECTION_RESET      | .
  fault   | IO_ERROR              | IO_ERROR              | IO_ERROR               | IO_ERROR             | IO_ERROR                   | IO_ERROR | IO_ERROR              | .
  traffic | .                     | .                     | .                      | .                    | awaiting                   | .        | .                     | .
  quiet   | .                     | .                     | draining dropUnmatched | answering dropStarved | clean                     | .        | CONNECTION_RESET?     | .
  stalled | .                     | .                     | TIMED_OUT              | TIMED_OUT            | clean                      | clean    | CONNECTION_RESET?     | .
`;
const [[, ...COLUMNS], ...ROWS] = TABLE.trim()
  .split("\n")
  .map((line) => line.split("|").map((cell) => cell.trim()));

function lifecycleIn(state, { settled }) {
  const clock = new Clock();
  const thread = new Thread(clock, 1000);
  onTestFinished(() => clock.stop());
  const calls = [];
  const orders = ["announce", "drain", "takeLeave", "stopSending", "dropUnmatched", "dropStarved"];
  const host = {
    ...Object.fromEntries(orders.map((order) => [order, () => calls.push(order)])),
    name: () => "peer",
    isConfirmed: () => settled,
    isDrained: () => settled,
    progress: () => 0,
    activity: () => 0,
    firstPending: () => undefined,
    tearDown: (_, done) => (calls.push("tearDown"), done()),
  };
  const lifecycle = new Lifecycle(host, thread, 5000);
  for (const event of PATHS[state]) lifecycle.raise(event);
  expect(lifecycle.state).toBe(state);
  calls.length = 0;
  return { lifecycle, calls, thread };
}

test("the table here has every state and every event", () => {
  expect([COLUMNS, ROWS.map(([event]) => event)]).toEqual([STATES, EVENTS]);
});

describe.each(ROWS)("the event %s", (event, ...cells) => {
  test.each(COLUMNS.map((state, index) => [state, cells[index]]))(
    "in the state %s gives: %s",
    async (state, cell) => {
      for (const settled of [true, false]) {
        const { lifecycle, calls, thread } = lifecycleIn(state, { settled });
        const [outcome, ...orders] = cell === "." ? [state] : cell.split(" ");
        const ends = !STATES.includes(outcome);
        lifecycle.raise(
          event,
          event === "fault" ? new UcxError("UCS_ERR_IO_ERROR", "bad") : undefined,
        );
        expect(lifecycle.state).toBe(ends ? "closed" : outcome);
        expect(calls).toEqual(ends ? [...orders, "tearDown"] : orders);
        // Sends are refused, and a deadline runs, from the first step of a close to its end.
        const closing = !["connecting", "open"].includes(lifecycle.state);
        expect(lifecycle.refusal !== undefined).toBe(closing);
        expect(thread.timers).toBe(Number(closing && lifecycle.state !== "closed"));
        if (!ends) continue;
        const clean = outcome === "clean" || (settled && outcome.endsWith("?"));
        const { error } = await lifecycle.closed;
        expect(error?.code).toBe(clean ? undefined : `UCS_ERR_${outcome.replace("?", "")}`);
      }
    },
  );
});

test.each(STATES)(
  "left alone in the state %s, only a connection that is not closing stays",
  async (state) => {
    const { lifecycle, thread } = lifecycleIn(state, { settled: false });
    await new Promise((resolve) => thread.after(5001, resolve));
    expect(lifecycle.state).toBe(["connecting", "open"].includes(state) ? state : "closed");
  },
);
