import { describe, expect, it } from "vitest";
import { Ledger, Need, type Entry } from "../../src/protocols/peer/ledger.js";
import type { Pending } from "../../src/protocols/peer/pending.js";

/** A ledger whose operations are known by their sequence numbers. */
function ledgerOf(needs: Need[]) {
  const ledger = new Ledger(false, () => {});
  const entries: Entry[] = needs.map((need, sequence) =>
    ledger.enter({ sequence } as Pending, need, undefined),
  );
  const move = (sequence: number, need: Need) => {
    const old = entries[sequence]!;
    entries[sequence] = ledger.enter(old.operation, need, old);
  };
  return { ledger, move, strike: (sequence: number) => ledger.strike(entries[sequence]!) };
}

const rest = (walk: Iterable<Pending>) => [...walk].map(({ sequence }) => sequence);

describe("a walk over a ledger that changes meanwhile", () => {
  it("skips what has left, the very next included", () => {
    const { ledger, strike } = ledgerOf([Need.Match, Need.Match, Need.Match, Need.Match]);
    const walk = ledger.operations();
    walk.next();
    for (const sequence of [0, 1, 2]) strike(sequence);
    expect(rest(walk)).toEqual([3]);
  });

  it("gives what has moved behind it, unless that has left since", () => {
    const { ledger, move, strike } = ledgerOf([Need.Input, Need.Input, Need.Input, Need.Input]);
    const walk = ledger.operations();
    walk.next();
    move(1, Need.Nothing);
    move(2, Need.Nothing);
    strike(2);
    expect(rest(walk)).toEqual([3, 1]);
  });

  it("keeps to the needs that were asked for", () => {
    const { ledger, move } = ledgerOf([Need.Handler, Need.Handler, Need.Match, Need.Handler]);
    const walk = ledger.operations([Need.Handler]);
    walk.next();
    move(1, Need.Match);
    expect(rest(walk)).toEqual([3]);
  });

  it("keeps its place when another walk ends", () => {
    const { ledger, strike } = ledgerOf([Need.Match, Need.Match, Need.Match]);
    const walk = ledger.operations();
    walk.next();
    expect(rest(ledger.operations())).toEqual([0, 1, 2]);
    strike(1);
    expect(rest(walk)).toEqual([2]);
  });
});
