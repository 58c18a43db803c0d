// The values whose bytes in format version 1 are in stored-objects.json. Those bytes never change.

const ARRAYS =
  "Int8 Uint8 Uint8Clamped Int16 Uint16 Int32 Uint32 Float32 Float64 BigInt64 BigUint64";
const EIGHT = [1, 2, 3, 4, 5, 6, 7, 8];
const bytes = () => Uint8Array.from(EIGHT);
const thrown = (error, fields = {}) => Object.assign(error, { stack: "there" }, fields);
const same = (sent, arrives = sent) => ({ sent, plain: arrives, rich: arrives });
const rich = (sent, plain, arrives = sent) => ({ sent, plain, rich: arrives });

const inner = thrown(new RangeError("far"), { code: "E_FAR", at: 3 });
const plainInner = { name: "RangeError", message: "far", code: "E_FAR", at: 3 };
const shapes = Array.from({ length: 70 }, (_, index) => ({ [`k${index}`]: index }));

/** What was sent, and what it decodes to from each form. Without `plain`, that form refused it. */
export const STORED = {
  constants: same([null, true, false]),
  integers: same([0, 31, 32, 63, 64, 127, 128, 65536, 2 ** 32, 2 ** 53, -1, -33, -129, -(2 ** 31)]),
  floats: same([1.5, -0, NaN, Infinity, -Infinity, 5e-324]),
  strings: same(["", "é€😀", "x".repeat(32), "y".repeat(256), `\ufeff${"z".repeat(70)}`]),
  "half a pair": same("a\ud800", "a\ufffd"),
  objects: same({ a: { b: [{}, []] }, constructor: 1, length: 2, 7: "seven", 1001: 1 }),
  rows: same([1, 64, 100].map((id) => ({ id, tags: ["t"], owner: { id } }))),
  "more shapes than ids": same([...shapes, shapes[0], shapes[69]]),
  "the key __proto__": same(JSON.parse('{ "__proto__": { "a": 1 } }')),
  toJSON: same({ toJSON: () => ["json"] }, ["json"]),
  instance: same(Object.assign(new (class Job {})(), { id: 1 }), { id: 1 }),
  boxes: same([Object(1), Object("s"), Object(true)], [1, "s", true]),
  dates: same([0, 1000, 1_700_000_000_123, -1, 8.64e15].map((time) => new Date(time))),
  "invalid date": same(new Date(NaN)),
  undefined: rich({ no: undefined }, { no: null }),
  function: rich([() => 1], [null], [undefined]),
  bigints: rich([1n, -(2n ** 63n), 2n ** 64n - 1n], [1, -(2n ** 63n), 2n ** 64n - 1n]),
  "wide bigints": { sent: [2n ** 64n, -(2n ** 200n)], rich: [2n ** 64n, -(2n ** 200n)] },
  map: rich(new Map<unknown, unknown>(Object.entries({ a: 1 })).set(2, [3]), { a: 1, 2: [3] }),
  "map of objects": { sent: new Map([[{ k: 1 }, 2]]), rich: new Map([[{ k: 1 }, 2]]) },
  set: rich(new Set([1, "a", new Set([2])]), [1, "a", [2]]),
  regexp: rich(/a+\p{L}/giu, "/a+\\p{L}/giu"),
  error: rich(inner, plainInner),
  "renamed error": rich(thrown(new TypeError(""), { name: "Mine" }), { name: "Mine", message: "" }),
  "assigned cause": rich(thrown(new Error("m"), { cause: 1 }), {
    name: "Error",
    message: "m",
    cause: 1,
  }),
  "aggregate error": rich(thrown(new AggregateError([inner], "all", { cause: inner })), {
    name: "AggregateError",
    message: "all",
    cause: plainInner,
    errors: [plainInner],
  }),
  ...Object.fromEntries(
    [...ARRAYS.split(" ").map((name) => `${name}Array`), "DataView"].map((kind) => [
      kind,
      rich(new globalThis[kind](bytes().buffer), bytes()),
    ]),
  ),
  ArrayBuffer: rich(bytes().buffer, bytes()),
  Buffer: same(Buffer.from(EIGHT), bytes()),
  SharedArrayBuffer: rich(new SharedArrayBuffer(2), new Uint8Array(2), new ArrayBuffer(2)),
  "no bytes": same(new Uint8Array(0)),
  "many bytes": same(new Uint8Array(300).fill(7)),
};
