// A seeded program that overwrites, transfers or keeps each buffer that it gives or gets.
import { expect } from "vitest";
import { KIB, MIB, pattern } from "./bytes.js";
import { Random } from "./simulation/random.js";

/** Around each length at which bytes take another way. */
const SIZES = [0, 8, 64, 72, 512, 4 * KIB, 16 * KIB, 64 * KIB - 8, 64 * KIB, 300 * KIB];
const WRAPPERS = [
  (buffer) => buffer,
  (buffer) => Buffer.from(buffer),
  ...[Uint8Array, Float64Array, DataView].map((View) => (buffer) => new View(buffer)),
];

const bufferOf = (array) => array.buffer ?? array;

/**
 * Each way takes a value, and resolves with what arrives. Several run at once, and each value is
 * overwritten or transferred as soon as its way has returned. A way may `dispose` of a buffer too.
 */
export async function checkOwnership(seed: number, ways, rounds = 8): Promise<void> {
  const random = new Random(seed);
  const kept = [];
  const seen = new Set();
  const dispose = (array) => {
    const buffer = bufferOf(array);
    if (random.chance(0.5)) new Uint8Array(buffer).fill(0xee);
    else structuredClone(buffer, { transfer: [buffer] });
  };
  const check = (array, { size, fill, Class }) => {
    expect([array.constructor, bufferOf(array).byteLength]).toEqual([Class, size]);
    expect(Buffer.from(bufferOf(array)).equals(pattern(size, fill))).toBe(true);
  };
  const exchange = async (way, sizes) => {
    const specs = sizes.map((size) => ({ size, fill: random.between(0, 250), Class: undefined }));
    const arrays = specs.map((spec) => {
      const array = random.pick(WRAPPERS)(Uint8Array.from(pattern(spec.size, spec.fill)).buffer);
      spec.Class = array.constructor;
      return array;
    });
    const arriving = way({ arrays }, dispose);
    arrays.splice(0).forEach(dispose);
    const arrived = (await arriving).arrays;
    expect(arrived.length).toBe(specs.length);
    arrived.forEach((array, index) => {
      check(array, specs[index]);
      expect(seen.has(bufferOf(array))).toBe(false);
      seen.add(bufferOf(array));
      if (random.chance(0.4)) kept.push([array, specs[index]]);
      else dispose(array);
    });
  };
  for (let round = 0; round < rounds; round++) {
    // Once, each way has an array that no lane takes at once.
    const sizes = (first) => [
      first && round === 1 ? 9 * MIB : random.pick(SIZES),
      random.pick(SIZES),
    ];
    await Promise.all(
      ways.flatMap((way) => [true, false, false].map((first) => exchange(way, sizes(first)))),
    );
  }
  for (const [array, spec] of kept) check(array, spec);
}
