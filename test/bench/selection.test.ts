import { expect, it } from "vitest";
import { GUARDS } from "../../bench/guards.js";
import { select } from "../../bench/harness/selection.js";
import { ROWS } from "../../bench/rows.js";

const everything = { rows: ROWS, guards: GUARDS };

function selected(...words: string[]) {
  const { rows, guards } = select(everything, words);
  return [
    ...rows.map(({ id, contestants }) => `${id}: ${contestants.map(({ name }) => name)}`),
    ...guards.map(({ id }) => id),
  ];
}

it("selects everything by default", () => {
  expect(select(everything, [])).toEqual(everything);
});

it("combines the starts of ids with the starts of names", () => {
  expect(selected("tcp-latency", "guard-idle", "native")).toEqual([
    "tcp-latency-tag: native-1.13,native-1.22",
    "tcp-latency-am: native-1.13,native-1.22",
    "guard-idle-tcp",
    "guard-idle-shm",
    "guard-idle-ipc",
  ]);
});

it("given only a contestant, runs the rows that have it", () => {
  expect(selected("ucxjs-onTag")).toEqual(["shm-rate: ucxjs-onTag"]);
});

it("refuses a word that matches nothing", () => {
  expect(() => selected("tcp-rate", "udp")).toThrow(/"udp"/);
});
