// No memory hooks are set here, so slabs are not pinned, as in a browser.
import { expect, test } from "vitest";
import { allocate } from "../../src/base/bytes.js";

test.each([0, 8])("%i bytes can be allocated after the program has detached a slab", (length) => {
  const { buffer } = allocate(length);
  structuredClone(buffer, { transfer: [buffer] });
  expect(buffer.byteLength).toBe(0);
  expect(allocate(length)).toEqual(new Uint8Array(length));
});

test("a slab is filled to its last byte", () => {
  const slices = Array.from({ length: 16 }, () => allocate(4096));
  const ends = slices.map(({ byteOffset, length }) => byteOffset + length);
  expect(ends).toContain(slices[0].buffer.byteLength);
});
