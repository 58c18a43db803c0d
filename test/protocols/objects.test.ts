import { readFileSync } from "node:fs";
import { inspect } from "node:util";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { decodeObject, encodeObject, UcxError } from "../../src/index.js";
import { MAX_OBJECT_DEPTH } from "../../src/protocols/objects/msgpackr.js";
import { measured } from "../memory/support.js";
import { STORED } from "./stored-objects.js";

const [plain, rich, usual] = [false, true, undefined].map((richTypes) => ({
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

  test("names a key that an object cannot have, and a type of the rich format", () => {
    expect(() => plain.decode(bytes("81 c40161 01"))).toThrow("a map with a key that is no string");
    expect(rich.decode(bytes("81 c40161 01"))).toEqual(new Map([[Uint8Array.of(0x61), 1]]));
    expect(() => plain.decode(bytes("d40000"))).toThrow("read it with richTypes");
  });

  test("does not let a peer set a prototype", () => {
    const value = plain.decode(bytes("81 a9 5f5f70726f746f5f5f 81 a161 01"));
    expect(Object.getPrototypeOf(value)).toBe(Object.prototype);
  });
});

describe.each([
  ["plain", plain],
  ["rich", rich],
  ["default", usual],
])("the %s codec", (_, codec) => {
  test.each([
    ["nothing", bytes(""), "end of"],
    ["a cut string", bytes("a5 6162"), "end of"],
    ["two documents", bytes("01 02"), "1 bytes follow"],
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

  test("reads each form of a timestamp up to its ends", () => {
    const seconds = [0, 2 ** 31, 2 ** 32 - 1, 2 ** 32, 2 ** 34 - 1, 2 ** 34, -1, -(2 ** 32) - 1];
    const times = [
      ...seconds.flatMap((each) => [each * 1000, each * 1000 + 999]),
      8.64e15,
      -8.64e15,
    ];
    const dates = times.map((time) => new Date(time));
    expect(codec.decode(codec.encode(dates))).toEqual(dates);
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
    [{ where: { [Symbol("gt")]: 5 } }, "value.where has the key Symbol(gt)"],
    [new Map([["done", () => 1]]), 'value.get("done") is a function'],
    [[Object.assign(new Error(), { retry() {} })], "value[0].retry is a function"],
    [new Map([1, 2].map((n) => [{ toJSON: () => "k" }, n])), 'two keys that would both be "k"'],
  ])("refuses %o by name", (value, reason) => {
    expect(() => codec.encode(value)).toThrow(reason);
  });

  test("refuses an array that is transferred or all holes, and a depth that no receiver takes", () => {
    const gone = Uint8Array.of(1);
    structuredClone(gone, { transfer: [gone.buffer] });
    expect(() => codec.encode({ gone })).toThrow("value.gone has been transferred");
    expect(() => codec.encode([new Array(2 ** 31)])).toThrow(
      "[0] is an array with 2147483648 holes",
    );
    const deepest = codec.decode(nested(MAX_OBJECT_DEPTH));
    expect(codec.decode(codec.encode(deepest))).toEqual(deepest);
    expect(() => codec.encode([deepest])).toThrow(/value\[0].* is nested too deeply/);
  });

  test.each([
    ["82 a161 01 a161 02", "one key twice"],
    ["91 81 a178 82 01 01 01 02", "one key twice"],
    ["82 a1ff 01 a1fe 02", "one key twice"],
  ])("loses no key of %s in silence", (hex, reason) => {
    expect(() => codec.decode(bytes(hex))).toThrow(reason);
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
    const input = bytes(`c1 d47800 92 a8 ${Buffer.from("\u009b2J\u202e(").toString("hex")} a0`);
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
      { numRuns: 2000, seed: 3 },
    );
  });
});

const shown = (value) => inspect(value, { depth: Infinity, maxArrayLength: Infinity });

describe("format version 1", () => {
  const stored = JSON.parse(readFileSync(new URL("stored-objects.json", import.meta.url), "utf8"));

  test.each(Object.keys(stored))("is read as it was: %s", (name) => {
    const [forms, values] = [stored[name], STORED[name]];
    if (forms.plain) expect(shown(decodeObject(bytes(forms.plain)))).toBe(shown(values.plain));
    expect(shown(rich.decode(bytes(forms.rich)))).toBe(shown(values.rich));
    // A record, a set, an error or a pattern is no plain MessagePack.
    if (/^(..)*d4(72|73|65|78)/.test(forms.rich))
      expect(shown(decodeObject(bytes(forms.rich)))).toBe(shown(values.rich));
  });

  test.each(Object.keys(stored).filter((name) => stored[name].plain && name !== "function"))(
    "is what the plain form still writes: %s",
    (name) => expect(plain.encode(STORED[name].sent)).toEqual(bytes(stored[name].plain)),
  );
});

describe("by default", () => {
  const named = (...names) => names.map((name) => STORED[name].sent);

  test("plain data is plain MessagePack, byte for byte", () => {
    const names = ["integers", "floats", "strings", "objects", "rows", "dates", "many bytes"];
    for (const value of [...named(...names, "the key __proto__", "instance"), { __keys__: 1 }])
      expect(encodeObject(value)).toEqual(plain.encode(value));
  });

  test("anything else starts with a byte that no other reader takes", () => {
    const names = ["half a pair", "boxes", "invalid date", "undefined", "bigints", "map", "Buffer"];
    for (const value of named(...names, "set", "regexp", "error", "Int8Array"))
      expect(encodeObject([value])[0]).toBe(0xc1);
  });
});

test.each([
  [new Map<unknown, number>().set(1, 1).set("1", 2), 'value has two keys that would both be "1"'],
  [[new Map().set(null, 1).set(undefined, 2)], 'value[0] has two keys that would both be "null"'],
  [new Map().set([1], 1).set([1], 2), "value has two keys"],
  [{ "\ud800": 1, "\ud801": 2 }, "value has two keys"],
  [{ found: /a/.exec("a") }, 'value.found is an array with the field "index"'],
])("the plain form refuses %o, of which something would be lost", (value, reason) => {
  expect(() => plain.encode(value)).toThrow(reason);
  expect(shown(decodeObject(encodeObject(value)))).toBe(shown(value));
});

test("keys of a foreign map that would be one are refused, unless it is read as a Map", () => {
  expect(() => decodeObject(bytes("82 01 01 a131 02"))).toThrow('two keys that would both be "1"');
  expect(rich.decode(bytes("82 01 01 a131 02"))).toEqual(new Map().set(1, 1).set("1", 2));
});

describe("the work of decoding", () => {
  test.each([
    ["a set of a string", "d47300 a3616263"],
    ["a set of an array of bytes", "d47300 c403010203"],
    ["a pattern of a list", "d47800 92 9101 a0"],
    ["flags of a list", "d47800 92 a161 91a167"],
    ["a record's keys of bytes", "d47240 c40101 01"],
    ["a record's key of a bigint", "d47240 91 d44201 01"],
    ["an error's fields of a string", "d44500 93 a0 d4724090 a3616263"],
    ["a stored error's fields of bytes", "d46500 95 a0a0c0c0 d47240 91a66669656c6473 c40101"],
    ["an array's length as a field", "d44100 93 90 90 d47240 91a66c656e677468 ceffffffff"],
    ["an array's far item as a field", "d44100 93 90 90 d47240 91a439393939 01"],
    ["a text of other JSON", "d45400 91 a25b5d"],
    ["a row that the sender has made up", "d45200 91 00"],
  ])("is not spent on %s", (_, hex) => {
    expect(() => decodeObject(bytes(`c1 ${hex}`))).toThrow(UcxError);
  });

  test("is not spent on many patterns that each name a large set", () => {
    const pattern = (index) =>
      `d47800 92 b1 ${Buffer.from(`\\p{RGI_Emoji}${1000 + index}`).toString("hex")} a26976`;
    const document = bytes(
      `c1 dc03e8 ${Array.from({ length: 1000 }, (_, n) => pattern(n)).join("")}`,
    );
    expect(() => decodeObject(document)).toThrow("would take too long to parse");
    const patterns = [/\p{RGI_Emoji}/v, ...Array(10_000).fill(/^\p{L}+$/u)];
    expect(shown(decodeObject(encodeObject(patterns)))).toBe(shown(patterns));
  });

  test.each([false, true])(
    "fits a small heap for keys like 1001 (richTypes: %s)",
    async (richTypes) => {
      const child = measured(
        (ucx, options, { tell }) => {
          const text = `[${Array(30_000).fill('{"1001":1,"2002":{"999":2}}')}]`;
          const rows = ucx.decodeObject(ucx.encodeObject(JSON.parse(text), options));
          tell(JSON.stringify(ucx.decodeObject(ucx.encodeObject(rows, options))) === text);
        },
        { richTypes },
        128,
      );
      expect(await child.heard()).toBe(true);
    },
  );
});

test("no value or error of a cut or damaged document shows anything of another", () => {
  const MARK = "S3CR3T";
  const secret = MARK.repeat(20);
  const marked = [undefined, true].flatMap((richTypes) =>
    [MARK, secret].map((text) =>
      encodeObject(
        { [MARK]: text, 7: { [secret]: text }, raw: new TextEncoder().encode(text) },
        { richTypes },
      ),
    ),
  );
  const samples = Object.values(STORED).flatMap(({ rich: value }) =>
    [undefined, true].map((richTypes) => encodeObject({ value }, { richTypes })),
  );
  const everything = (value) =>
    inspect(value, {
      depth: Infinity,
      maxArrayLength: Infinity,
      showHidden: true,
      breakLength: Infinity,
    });
  const markAsBytes = [
    [...Buffer.from(MARK)].join(", "),
    Buffer.from(MARK)
      .toString("hex")
      .replace(/..(?!$)/g, "$& "),
  ];
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 3 });
  const cases = fc.tuple(
    fc.constantFrom(...marked),
    fc.constantFrom(...samples),
    damage,
    fc.option(fc.nat(), { freq: 2 }),
    fc.boolean(),
  );
  fc.assert(
    fc.property(cases, ([before, sample, changes, cut, richTypes]) => {
      // The damaged one lies between marks, in the buffer that has just held the marked one.
      const memory = Buffer.alloc(4096, MARK);
      memory.set(before, 64);
      decodeObject(memory.subarray(64, 64 + before.length));
      const input = memory.subarray(64, 64 + (cut === null ? sample.length : cut % sample.length));
      input.set(sample.subarray(0, input.length));
      for (const [at, byte] of changes) if (input.length > 0) input[at % input.length] = byte;
      let outcome;
      try {
        outcome = decodeObject(input, { richTypes });
      } catch (error) {
        expect(error).toBeInstanceOf(UcxError);
        outcome = [error.message, error.cause];
      }
      const text = everything(outcome).replace(/\s+/g, " ");
      for (const mark of [MARK, ...markAsBytes]) expect(text).not.toContain(mark);
    }),
    { seed: 5, numRuns: 5000 },
  );
});
