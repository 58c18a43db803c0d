import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { decodeObject, encodeObject, UcxError } from "../../src/index.js";
import { MAX_OBJECT_DEPTH } from "../../src/protocols/objects/decode.js";

const [plain, rich] = [false, true].map((richTypes) => ({
  encode: (value) => encodeObject(value, { richTypes }),
  decode: (bytes) => decodeObject(bytes, { richTypes }),
}));
const bytes = (hex: string) => Uint8Array.from(Buffer.from(hex.replaceAll(" ", ""), "hex"));
const nested = (depth: number) => bytes(`${"91".repeat(depth)}01`);

describe("the plain form", () => {
  // Worked out from the MessagePack specification, so any reader takes them.
  test.each([
    [{ a: 1, b: [true, null] }, "82 a161 01 a162 92 c3 c0"],
    [[{ a: 1 }, { a: 100 }], "92 81 a161 01 81 a161 64"],
    [[-1, 300, 1.5], "93 ff cd012c cb3ff8000000000000"],
    ["é", "a2 c3a9"],
    [Uint8Array.of(1, 2), "c4 02 0102"],
    [2n ** 64n - 1n, "cf ffffffffffffffff"],
    [new Date(1000), "d6ff 00000001"],
  ])("of %o is standard, both ways", (value, hex) => {
    expect(Uint8Array.from(plain.encode(value))).toEqual(bytes(hex));
    expect(plain.decode(bytes(hex))).toEqual(value);
  });

  test.each([
    [undefined, "c0"],
    [new Set([1]), "91 01"],
    [new Map([["a", 1]]), "81 a161 01"],
    [Uint16Array.of(1), "c4 02 0100"],
  ])("of %o uses no extension", (value, hex) => {
    expect(Uint8Array.from(plain.encode(value))).toEqual(bytes(hex));
  });

  test("gives a 64-bit integer as a number where that is exact", () => {
    expect(plain.decode(bytes("92 cf0000010000000000 d3ffffffffffffffff"))).toEqual([2 ** 40, -1]);
  });

  test("takes an object with more than 65,535 keys", () => {
    const wide = Object.fromEntries(Array.from({ length: 70_000 }, (_, n) => [`k${n}`, n]));
    expect(Object.keys(plain.decode(plain.encode(wide)) as object)).toHaveLength(70_000);
  });

  test("names a key that an object cannot have, and a type that needs richTypes", () => {
    expect(() => plain.decode(bytes("81 c40161 01"))).toThrow("a map with a key that is no string");
    expect(rich.decode(bytes("81 c40161 01"))).toEqual(new Map([[Uint8Array.of(0x61), 1]]));
    expect(() => plain.decode(rich.encode({ a: 1 }))).toThrow("receive it with richTypes");
  });

  test("does not let a peer set a prototype", () => {
    const value = plain.decode(bytes("81 a9 5f5f70726f746f5f5f 81 a161 01"));
    expect(Object.getPrototypeOf(value)).toBe(Object.prototype);
  });
});

describe.each([
  ["plain", plain],
  ["rich", rich],
])("the %s codec", (_, codec) => {
  test.each([
    ["nothing", bytes(""), "end of"],
    ["a cut string", bytes("a5 6162"), "end of"],
    ["two documents", bytes("01 02"), "end of buffer not reached"],
    ["the reserved byte", bytes("91 c1"), "0xc1"],
    ["a huge announced length", bytes("dd ffffffff 01"), "end of"],
    ["a timestamp of two bytes", bytes("d5 ff 0000"), "timestamp has 2 bytes"],
    ["a second's worth of nanoseconds", bytes("c7 0c ff 3b9aca00 0000000000000000"), "nanoseconds"],
    ["one level too many", nested(MAX_OBJECT_DEPTH + 1), "nested too deeply"],
    ["more levels than the stack has", nested(1_000_000), "nested too deeply"],
  ])("refuses %s, and goes on working", (_, input, reason) => {
    expect(() => codec.decode(input)).toThrow(new RegExp(`not one MessagePack.*${reason}`));
    expect(codec.decode(nested(MAX_OBJECT_DEPTH))).toBeInstanceOf(Array);
  });

  test.each([
    ["d4 01 10", "extension of type 1,"],
    ["d6 00 01020304", "extension of type 0,"],
    ["c7 00 80", "extension of type -128,"],
    ["d669 00000001 91 d670 00000001", "extension of type 105,"],
    ["c7 0c ff 00000000 7fffffffffffffff", "beyond the range of a Date"],
  ])("names what it has no value for in %s", (hex, reason) => {
    expect(() => codec.decode(bytes(hex))).toThrow(
      expect.objectContaining({
        code: "UCS_ERR_UNSUPPORTED",
        message: expect.stringContaining(reason),
      }),
    );
  });

  test("rounds a timestamp down, also before 1970", () => {
    expect(codec.decode(bytes("c7 0c ff 3b9ac9ff ffffffffffffffff"))).toEqual(new Date(-1));
  });

  test("keeps a byte order mark, in a string or a key of any length", () => {
    const strings = [0, 60, 61, 62, 100, 300, 70_000].map(
      (length) => `\ufeff${"x".repeat(length)}`,
    );
    const value = [strings, Object.fromEntries(strings.map((text) => [text, 1])), Uint8Array.of(1)];
    expect(codec.decode(codec.encode(value))).toEqual(value);
  });

  test("gives a value that outlasts its bytes, and leaves those alone", () => {
    const value = { short: Uint8Array.of(1, 2), long: new Uint8Array(100_000).fill(3) };
    const document = codec.encode(value);
    const decoded = codec.decode(document);
    expect(Object.getOwnPropertyNames(document)).not.toContain("dataView");
    document.fill(0);
    expect(decoded).toEqual(value);
  });

  test("can be called from a getter of what it is encoding", () => {
    const value = {
      get inner() {
        return codec.decode(codec.encode({ a: 1 }));
      },
    };
    expect(codec.decode(codec.encode([value, 2]))).toEqual([{ inner: { a: 1 } }, 2]);
  });

  test.each([
    [{ jobs: [1, { done: Promise.resolve() }] }, "value.jobs[1].done is of the kind Promise"],
    [[new WeakMap()], "value[0] is of the kind WeakMap"],
    [{ body: new Blob(["x"]) }, "value.body is of the kind Blob"],
    [{ key: Symbol() }, "value.key is a symbol"],
  ])("refuses %o by name", (value, reason) => {
    expect(() => codec.encode(value)).toThrow(reason);
  });

  test("refuses to encode a cycle or a symbol, and goes on working", () => {
    const cycle: unknown[] = [];
    cycle.push({ cycle });
    expect(() => codec.encode(cycle)).toThrow("cyclic");
    expect(() => codec.encode([Symbol()])).toThrow("cannot be encoded as MessagePack");
    expect(codec.decode(codec.encode({ cycle: 1 }))).toEqual({ cycle: 1 });
  });

  test("shows nothing of an earlier document in the error for a cut one", () => {
    codec.decode(codec.encode({ user: "alice", note: `xxxxxxxx-SECRET-${"0".repeat(80)}` }));
    expect(() => codec.decode(bytes("d47800 92 a161 d940"))).toThrow(/^(?!.*SECRET)/s);
  });

  test("escapes the peer's text in its errors", () => {
    const input = Uint8Array.of(...codec.encode("\u009b2J\u202e"), 1);
    expect(() => codec.decode(input)).toThrow(String.raw`\u{9b}2J\u{202e}`);
  });

  test("meets any bytes with a value or a UcxError, and keeps no state from them", () => {
    fc.assert(
      fc.property(fc.uint8Array(), (input) => {
        try {
          codec.decode(input);
        } catch (error) {
          expect(error).toBeInstanceOf(UcxError);
        }
        expect(codec.decode(codec.encode([{ a: 64 }, { a: 65 }]))).toEqual([{ a: 64 }, { a: 65 }]);
      }),
      { numRuns: 2000 },
    );
  });
});
