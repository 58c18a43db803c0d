import { describe, expect, it } from "vitest";
import type { Bound, Unit } from "../../bench/harness/model.js";
import { failedIds, judge, judgeReading } from "../../bench/harness/targets.js";
import { ROWS } from "../../bench/rows.js";

const native = (factor: number): Bound => ({ factor, of: ["old", "new"], label: "native" });
const net = (factor: number): Bound => ({ factor, of: ["net"], label: "net" });

function verdict(unit: Unit, figures: Record<string, number>, ...bounds: Bound[]) {
  const standings = Object.entries(figures).map(([name, median]) => ({ name, median }));
  return judge({ subject: "ucxjs", bounds }, standings, unit);
}

describe("judge", () => {
  it.each([
    [12, "met"],
    [12.5, "missed"],
  ])("holds a latency of %d against the lowest of the others", (ucxjs, status) => {
    expect(verdict("µs", { ucxjs, old: 20, new: 8 }, native(1.5))).toMatchObject({
      reference: "new",
      ratio: ucxjs / 8,
      status,
    });
  });

  it.each([
    [80, "met"],
    [79, "missed"],
  ])("holds a bandwidth of %d against the highest of the others", (ucxjs, status) => {
    expect(verdict("MiB/s", { ucxjs, old: 20, new: 8 }, native(4))).toMatchObject({
      reference: "old",
      status,
    });
  });

  it("applies the more lenient of two bounds", () => {
    const figures = { ucxjs: 50, old: 100, new: 10 };
    const bounds = [native(0.9), net(0.95)];
    expect(verdict("MiB/s", { ...figures, net: 50 }, ...bounds)).toMatchObject({
      label: "net",
      status: "met",
    });
    expect(verdict("MiB/s", { ...figures, net: 500 }, ...bounds)).toMatchObject({
      label: "native",
      status: "missed",
    });
  });

  it("never calls a target met while a contestant that it names is missing", () => {
    expect(verdict("M/s", { ucxjs: 100, old: 1 }, native(2))?.status).toBe("partial");
  });

  it("gives no verdict without the subject or without anyone to compare with", () => {
    expect(verdict("M/s", { old: 1, new: 1 }, native(2))).toBeUndefined();
    expect(verdict("M/s", { ucxjs: 1, net: 1 }, native(2))).toBeUndefined();
  });
});

describe("judgeReading", () => {
  it.each([
    [0, 0, "met"],
    [1, 0, "missed"],
    [NaN, 5, "missed"],
    [1, undefined, undefined],
  ])("judges %d against at most %s", (value, atMost, status) => {
    expect(judgeReading({ what: "", unit: "", value, atMost })).toBe(status);
  });
});

it.each(ROWS)("the targets of $id name only its own contestants", ({ contestants, targets }) => {
  const named = targets.flatMap(({ subject, bounds }) => [subject, ...bounds.flatMap((b) => b.of)]);
  expect(named).not.toEqual([]);
  expect(contestants.map(({ name }) => name)).toEqual(expect.arrayContaining(named));
});

it("fails a run for a missed guard, but not for a missed target", () => {
  const guard = (id, value) => ({ id, failures: [], readings: [{ value, atMost: 50 }] });
  const rows = [{ id: "slow", failures: [], verdicts: [{ status: "missed" }] }];
  expect(failedIds({ rows, guards: [guard("kept", 50), guard("missed", 51)] })).toEqual(["missed"]);
});
