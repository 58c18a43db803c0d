// The promises that the table of an incoming message makes, whichever events come.
import { expect, test } from "vitest";
import { STATES, TRANSITIONS } from "../../src/protocols/transfer/arrival.js";

const ENDS = ["taken", "dropped", "lost"];

function reachable(start, events?) {
  const found = new Set([start]);
  for (const state of found)
    for (const [event, next] of Object.entries(TRANSITIONS[state]))
      if (!events || events.includes(event)) found.add(next);
  return [...found];
}

test("every state is reached from an announcement, and only the ends have no way out", () => {
  expect(reachable("announced").sort()).toEqual([...STATES].sort());
  expect(STATES.filter((state) => reachable(state).length === 1)).toEqual(ENDS);
});

test.each(STATES.filter((state) => !ENDS.includes(state)))(
  "receives and their aborts lose no message that is %s, and can still get it",
  (state) => {
    const states = reachable(state, ["receive", "giveBack", "fetch", "push", "complete"]);
    expect(states.filter((each) => ENDS.includes(each))).toEqual(["taken"]);
  },
);

test("a sender cannot withdraw what the program has matched", () => {
  for (const event of ["receive", "fetch"])
    for (const state of reachable(TRANSITIONS.announced[event]))
      expect(TRANSITIONS[state].withdraw).toBeUndefined();
});

test("a message that is whole outlasts its connection", () => {
  expect([TRANSITIONS.whole.cut, TRANSITIONS.fetched.cut]).toEqual([undefined, undefined]);
});
