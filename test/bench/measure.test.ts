import { expect, it } from "vitest";
import { measureRow } from "../../bench/harness/measure.js";
import type { Contestant, Row, Runner } from "../../bench/harness/model.js";
import { pingPong } from "../../bench/rows.js";

const SETTINGS = { rounds: 3, sampleSeconds: 1, warmUpSeconds: 1, nodeFlags: [] };
const ROW: Row = {
  id: "row",
  title: "Row",
  unit: "µs",
  workload: pingPong("tcp", "tag"),
  contestants: ["a", "b", "c"].map((name) => ({ name, engine: { kind: "node", module: name } })),
  targets: [{ subject: "a", bounds: [{ factor: 1, of: ["b", "c"], label: "the others" }] }],
};

/** Measures with runners that log their turns, of which the one numbered `failingTurn` throws. */
async function measure(failingTurn?: number) {
  const turns: string[] = [];
  const closed: string[] = [];
  const result = await measureRow(ROW, SETTINGS, ({ name }: Contestant): Runner => ({
    prepare: async () => {},
    async sample() {
      if (turns.push(name) === failingTurn) throw new Error("broke");
      return { time: 1e-6 };
    },
    close: async () => void closed.push(name),
  }));
  return { turns: turns.join(""), closed, result };
}

it("interleaves the contestants, and starts each round with the next one", async () => {
  const { turns, result } = await measure();
  expect(turns).toBe("abc" + "bca" + "cab");
  expect(result.verdicts).toMatchObject([{ status: "met" }]);
});

it("reports a contestant that fails, gives it no figure, and goes on", async () => {
  const { turns, closed, result } = await measure(4);
  expect(turns).toBe("abc" + "bca" + "ca");
  expect(closed).toEqual(["a", "b", "c"]);
  expect(result.failures).toEqual([{ name: "b", reason: "broke" }]);
  expect(result.standings.map(({ name }) => name)).toEqual(["a", "c"]);
  expect(result.verdicts).toMatchObject([{ status: "partial" }]);
});
