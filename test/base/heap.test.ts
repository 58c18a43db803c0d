import fc from "fast-check";
import { expect, test } from "vitest";
import { Heap } from "../../src/base/heap.js";

test("it gives the lowest rank, in whatever order items come and go", () => {
  const steps = fc.array(fc.tuple(fc.nat(2), fc.nat(50)), { size: "large" });
  const property = fc.property(steps, (changes) => {
    const [heap, model] = [new Heap(), []];
    const check = () =>
      expect(heap.lowest?.rank ?? Infinity).toBe(Math.min(...model.map(({ rank }) => rank)));
    for (const [kind, value] of changes) {
      if (kind > 0) heap.add(model[model.push({ rank: value, heapIndex: 0 }) - 1]);
      else if (model.length > 0) heap.remove(model.splice(value % model.length, 1)[0]);
      check();
    }
    for (; model.length > 0; check()) heap.remove(model.splice(model.indexOf(heap.lowest), 1)[0]);
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
