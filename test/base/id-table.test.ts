import fc from "fast-check";
import { expect, test } from "vitest";
import { IdTable } from "../../src/base/id-table.js";

test("it holds what a Map would, and lists rising ids in their order", () => {
  const gaps = fc.constantFrom(1, 1, 1, 2, 255, 256, 257, 2 ** 40, -1, -300);
  const rounds = fc.array(fc.tuple(fc.nat(300), gaps, fc.integer({ min: 1, max: 5 })));
  const property = fc.property(rounds, (steps) => {
    const [table, model] = [new IdTable<{ id: number }>(), new Map()];
    const used = new Set<number>();
    let id = 0;
    for (const [adds, gap, deleteEvery] of steps) {
      for (let count = 0; count < adds; count++) {
        used.add((id = Math.abs(id + gap)));
        if (!model.has(id)) table.add(id, model.set(id, { id }).get(id));
      }
      for (const each of [...used].filter((_, index) => index % deleteEvery === 1)) {
        table.delete(each);
        model.delete(each);
      }
      expect([...used].filter((each) => table.get(each) !== model.get(each))).toEqual([]);
      expect(table.size).toBe(model.size);
    }
    const [listed, expected] = [[...table.values()].map((item) => item.id), [...model.keys()]];
    const rising = steps.every(([, gap]) => gap > 0);
    expect(rising ? listed : listed.sort()).toEqual(rising ? expected : expected.sort());
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test("an item that is deleted during a walk is not listed", () => {
  const table = new IdTable<{ id: number }>();
  for (let id = 0; id < 1000; id++) table.add(id, { id });
  const listed = [];
  for (const { id } of table.values()) {
    listed.push(id);
    for (const each of [id, id + 1]) table.delete(each);
  }
  expect(listed).toEqual(Array.from({ length: 500 }, (_, index) => 2 * index));
});
