// Long text, lists of numbers, rows and dictionaries each have a faster form, which must change nothing.
import { expect, test, vi } from "vitest";
import { createValue, HELD_OUT_KINDS, TUNED_KINDS } from "../../bench/measured/values.js";
import { decodeObject, encodeObject } from "../../src/index.js";
import { encodeParcel } from "../../src/protocols/objects/encode.js";
import { Preparation } from "../../src/protocols/objects/prepare.js";
import { isDeepStrictEqual } from "node:util";
import { describeCalls, upTo } from "./support.js";

const long = (text) => text.repeat(5000);
const fractions = (...more) => [...upTo(200).map((index) => index + 0.5), ...more];
const dictionary = (...more) =>
  Object.fromEntries([...upTo(100).map((index) => [`key${index}`, index]), ...more]);

const AWKWARD = {
  "every Latin-1 character": long(String.fromCharCode(...upTo(256))),
  "text that begins with a byte order mark": `\ufeff${long("東")}`,
  "text with half of a pair": `${long("é")}\ud800`,
  "long text as a key": { [long("k")]: 1, map: new Map([[long("ü"), long("😀")]]) },
  "numbers that are not ordinary": fractions(-0, NaN, -Infinity, 2 ** 53, 5e-324),
  "numbers and one text": fractions("1"),
  "numbers and a field": Object.assign(fractions(), { unit: "m" }),
  "numbers and a hole": Object.assign(fractions(), { length: 201 }),
  "an empty list with a field": Object.assign([], { unit: "m" }),
  "a dictionary with odd keys": dictionary(
    ["__proto__", { a: undefined }],
    ["7", -0],
    ["__keys__", 1],
    ["\udc00", 2],
  ),
};

describeCalls("a large value", ({ start }) => {
  test("arrives as it was sent", async () => {
    const { client } = await start({ echo: (value) => value });
    for (const [name, value] of Object.entries(AWKWARD))
      expect(isDeepStrictEqual(await client.call("echo", value), value), name).toBe(true);
  });
});

test.each([...TUNED_KINDS, ...HELD_OUT_KINDS])("%s is the same in every format", (kind) => {
  const value = createValue(kind);
  const preparation = new Preparation({ inCall: true, nearby: true });
  const { document, arrays } = encodeParcel(preparation.copy(value), preparation);
  const documents = [encodeObject(value), encodeObject(value, { richTypes: true })];
  if (arrays.length === 0) documents.push(document);
  for (const bytes of documents) expect(isDeepStrictEqual(decodeObject(bytes), value)).toBe(true);
});

test("a dictionary is a map in plain MessagePack, whatever its size", () => {
  for (const size of [65, 70_000]) {
    const value = Object.fromEntries(upTo(size).map((index) => [`k${index}`, index]));
    const bytes = encodeObject(value);
    expect(bytes[0]).toBe(size < 65_536 ? 0xde : 0xdf);
    expect(isDeepStrictEqual(decodeObject(bytes), value)).toBe(true);
  }
});

test("a fault in a dictionary is refused with its path", () => {
  expect(() => encodeObject({ all: dictionary(["bad", () => 1]) })).toThrow("value.all.bad is a");
  expect(() => encodeObject(dictionary([Symbol("s"), 1]))).toThrow("which is a symbol");
});

test("a block of the wrong length is refused", () => {
  const block = (type, length) => Uint8Array.of(0xc1, 0xc7, length, type, ...upTo(length));
  expect(() => decodeObject(block(0x44, 9))).toThrow("a list of numbers has 9 bytes");
  expect(() => decodeObject(block(0x55, 3))).toThrow("a text has 3 bytes");
});

test("a runtime without Buffer reads the same text", async () => {
  const value = Object.values(AWKWARD).slice(0, 4);
  const preparation = new Preparation({ inCall: true, nearby: true });
  const { document } = encodeParcel(preparation.copy(value), preparation);
  vi.resetModules();
  vi.doMock("../../src/protocols/objects/msgpackr.js", async (original) => ({
    ...(await original()),
    NodeBuffer: undefined,
  }));
  const { decodeDocument } = await import("../../src/protocols/objects/decode.js");
  vi.doUnmock("../../src/protocols/objects/msgpackr.js");
  expect(isDeepStrictEqual(decodeDocument(document, "objects", Infinity), value)).toBe(true);
});
