import fc from "fast-check";
import { expect, test } from "vitest";
import { Requests } from "../../src/protocols/peer/requests.js";

const peer = { speaksFor: () => true };

test("an id finds its request until it is deleted, and is never given again", () => {
  const rounds = fc.array(fc.tuple(fc.nat(400), fc.integer({ min: 1, max: 5 })), { maxLength: 8 });
  const property = fc.property(rounds, fc.constantFrom(1, 2 ** 32 - 301), (steps, lastId) => {
    const requests = Object.assign(new Requests(), { lastId });
    const expected = new Map();
    for (const [adds, deleteEvery] of steps) {
      for (let count = 0; count < adds; count++) {
        const request = { peer };
        const id = requests.add(request);
        if (id % 2 !== 1 || expected.has(id)) expect.fail(`the id ${id}`);
        expected.set(id, request);
      }
      for (const id of [...expected.keys()].filter((_, index) => index % deleteEvery === 0)) {
        requests.delete(id);
        expected.set(id, undefined);
      }
      expect([...expected].filter(([id, request]) => requests.get(id, peer) !== request)).toEqual(
        [],
      );
      expect(requests.size).toBe([...expected.values()].filter(Boolean).length);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 50 });
});

test("an id that is even, or differs only in its high bits, finds nothing", () => {
  const requests = new Requests();
  const id = requests.add({ peer });
  for (const other of [id - 1, id + 2 ** 32, BigInt(id) + 2n ** 60n])
    expect(requests.get(other, peer)).toBeUndefined();
});
