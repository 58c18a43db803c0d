// The promises that the table of a served call makes, whichever events come.
import { expect, test } from "vitest";
import { Event, State, TRANSITIONS } from "../../src/rpc/served-call.js";

/** The actions along each way from a state to the end. */
function ways(state = State.Arriving) {
  const steps = Object.values(TRANSITIONS[state]);
  if (steps.length === 0) return state === State.Over ? [[]] : [["stuck"]];
  return steps.flatMap(([next, action]) => ways(next).map((rest) => [action, ...rest]));
}

const times = (way, ...actions) => way.filter((action) => actions.includes(action)).length;

test.each(ways().map((way) => [way]))("%j runs at most once, and lets go once", (way) => {
  expect(times(way, "run")).toBe(1 - times(way, "drop"));
  expect(times(way, "answer", "discard")).toBe(times(way, "run"));
  expect(times(way, "drop", "abort", "forget", "withdraw")).toBe(1);
});

test("a call can be cancelled for as long as it is owed an answer", () => {
  const deaf = Object.values(State).filter((state) => !TRANSITIONS[state][Event.Cancel]);
  expect(deaf).toEqual([State.Abandoned, State.Over]);
});
