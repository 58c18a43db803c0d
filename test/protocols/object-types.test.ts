// Every row of the table of objects in docs/objects.md. Each generated case has the source text of a
// value, so that any realm can make it, and what must arrive in each mode.
import { inspect } from "node:util";
import { createContext, runInContext, runInThisContext } from "node:vm";
import fc from "fast-check";
import { expect, test } from "vitest";
import { createClient, serve } from "../../src/rpc.js";
import { testWorker } from "../support/lanes.js";

const REFUSED = Symbol("refused");
const ERRORS = ["Error", "RangeError", "TypeError", "SyntaxError"];
const ARRAYS =
  "Int8 Uint8 Uint8Clamped Int16 Uint16 Int32 Uint32 Float32 Float64 BigInt64 BigUint64"
    .split(" ")
    .map((name) => `${name}Array`);

const same = (source, value) => ({ source, plain: value, rich: value });
const text = fc
  .tuple(fc.constantFrom("", "\ufeff"), fc.string({ unit: "binary", maxLength: 40 }))
  .map((parts) => parts.join(""));
const key = fc.oneof(
  text,
  fc.constantFrom(
    "constructor",
    "hasOwnProperty",
    "toJSON",
    "length",
    "__proto__",
    "__keys__",
    "1001",
  ),
);
const bytes = fc.uint8Array({ maxLength: 300 }).map((all) => all.slice(0, all.length & ~7));
const bufferOf = (content) => `Uint8Array.from([${content}]).buffer`;
const sourcesOf = (cases) => cases.map(({ source }) => source).join();

/** A container is refused if anything in it is. */
function holding(source, cases, plain, rich = plain) {
  const inMode = (mode, build) => {
    const values = cases.map((each) => each[mode]);
    return values.includes(REFUSED) ? REFUSED : build(values);
  };
  return { source, plain: inMode("plain", plain), rich: inMode("rich", rich) };
}

const leaf = fc.oneof(
  fc.constantFrom(null, true, false).map((value) => same(String(value), value)),
  fc.oneof(fc.integer(), fc.double(), fc.constant(-0)).map((value) => same(inspect(value), value)),
  text.map((value) => same(JSON.stringify(value), value)),
  fc.constant({ source: '"a\\ud800"', plain: "a\ufffd", rich: "a\ud800" }),
  fc.date().map((date) => same(`new Date(${date.getTime()})`, date)),
  fc.constant({ source: "undefined", plain: null, rich: undefined }),
  fc.constant({
    source: "[1, , undefined]",
    plain: [1, null, null],
    rich: Object.assign(Array(3), { 0: 1, 2: undefined }),
  }),
  fc.constant({
    source: "Object.assign([, 1], { a: 2 })",
    plain: REFUSED,
    rich: Object.assign(Array(2), { 1: 1, a: 2 }),
  }),
  fc.oneof(fc.bigInt(-(2n ** 65n), 2n ** 65n), fc.bigInt(-9n, 9n), fc.bigInt()).map((value) => {
    const exact = value >= -(2n ** 53n) && value <= 2n ** 53n;
    const fits = value >= -(2n ** 63n) && value < 2n ** 64n;
    return {
      source: `${value}n`,
      plain: exact ? Number(value) : fits ? value : REFUSED,
      rich: value,
    };
  }),
  fc.tuple(fc.constantFrom(...ARRAYS, "DataView"), bytes).map(([kind, content]) => ({
    source: `new (class extends ${kind} {})(${bufferOf([1, 2, 3, 4, 5, 6, 7, 8, ...content])}, 8)`,
    plain: content,
    rich: new globalThis[kind](content.slice().buffer),
  })),
  bytes.map((content) => ({ source: bufferOf(content), plain: content, rich: content.buffer })),
  fc.constant({
    source: "new SharedArrayBuffer(4)",
    plain: new Uint8Array(4),
    rich: REFUSED,
  }),
  fc.constant({ source: "/a+/gi", plain: "/a+/gi", rich: /a+/gi }),
  fc.constant({ source: 'new String("boxed")', plain: "boxed", rich: Object("boxed") }),
  fc
    .constantFrom("() => 1", "Symbol()", "Promise.resolve()", "new WeakSet()")
    .map((source) => same(source, REFUSED)),
);

const { value: cases } = fc.letrec((tie) => {
  const some = fc.array(tie("value"), { maxLength: 3 });
  const fields = fc.uniqueArray(fc.tuple(key, tie("value")), {
    maxLength: 3,
    selector: ([name]) => name,
  });
  const record = (wrap) =>
    fields
      .map((all) =>
        all.filter(([name, { source }]) => name !== "toJSON" || !source.startsWith("(")),
      )
      .map((entries) => {
        const pairs = entries.map(([name, { source }]) => `[${JSON.stringify(name)}, ${source}]`);
        const named = (values) => values.map((value, index) => [entries[index][0], value]);
        const asObject = (values) => Object.fromEntries(named(values));
        const isMap = wrap("").includes("Map");
        const asRich = isMap ? (values) => new Map(named(values)) : asObject;
        return holding(
          wrap(`[${pairs}]`),
          entries.map(([, each]) => each),
          asObject,
          asRich,
        );
      });
  return {
    value: fc.oneof(
      { depthSize: "small", maxDepth: 4 },
      leaf,
      some.map((items) => holding(`[${sourcesOf(items)}]`, items, (values) => values)),
      record((pairs) => `Object.fromEntries(${pairs})`),
      record(
        (pairs) => `Object.setPrototypeOf(Object.fromEntries(${pairs}), (class Job {}).prototype)`,
      ),
      record((pairs) => `Object.setPrototypeOf(Object.fromEntries(${pairs}), null)`),
      record((pairs) => `new (class extends Map {})(${pairs})`),
      tie("value").map((item) =>
        holding(
          `new Set([[${item.source}]])`,
          [item],
          (values) => [values],
          (values) => new Set([values]),
        ),
      ),
      tie("value").map((item) => ({
        ...item,
        source: `Object({ toJSON: () => (${item.source}) })`,
      })),
      fc.tuple(fc.constantFrom(...ERRORS), text, tie("value")).map(([name, message, detail]) => {
        const own = `{ name: "Mine", stack: "there", detail: ${detail.source} }`;
        return holding(
          `Object.assign(new (class extends ${name} {})(${JSON.stringify(message)}), ${own})`,
          [detail],
          ([value]) => ({ name: "Mine", message, detail: value }),
          ([value]) =>
            Object.assign(new globalThis[name](message), {
              name: "Mine",
              stack: "there",
              detail: value,
            }),
        );
      }),
    ),
  };
});

/** It shows classes, an error's stack and fields, and -0. */
const shown = (value) =>
  inspect(value, {
    depth: Infinity,
    maxArrayLength: Infinity,
    maxStringLength: Infinity,
    sorted: true,
  });

const otherRealm = createContext();

test.each([
  ["plain", "this", runInThisContext],
  ["rich", "this", runInThisContext],
  ["default", "this", runInThisContext],
  ["plain", "another", (source) => runInContext(source, otherRealm)],
  ["default", "another", (source) => runInContext(source, otherRealm)],
])(
  "in %s mode, a value of %s realm arrives as the table says, or is refused",
  async (mode, _, make) => {
    const worker = await testWorker();
    const endpoint = await worker.connect({ address: await worker.getAddress() });
    const options = { richTypes: { plain: false, rich: true }[mode] };
    let received = 0;
    const arrives = async ({ source, [mode === "plain" ? mode : "rich"]: expected }) => {
      const sending = endpoint.tagSendObject(1, make(`(${source})`), options);
      if (expected === REFUSED) return expect(sending).rejects.toThrow(/: value.* is (an?|of) /s);
      await sending;
      const richTypes = [undefined, false, true][received++ % 3];
      expect(shown((await worker.tagRecvObject(1, { richTypes })).value)).toBe(shown(expected));
    };
    await fc.assert(
      fc.asyncProperty(cases, async (each) => void (await arrives(each))),
      { seed: 12, numRuns: 1500 },
    );
  },
);

test("in a call, a value arrives as in rich mode", async () => {
  const worker = await testWorker();
  const endpoint = await worker.connect({ address: await worker.getAddress() });
  let arrived;
  serve(endpoint, { keep: (value) => void (arrived = value) });
  await endpoint.ready;
  const client = createClient(endpoint);
  const arrives = async ({ source, rich: expected }) => {
    const call = client.call("keep", runInContext(`(${source})`, otherRealm));
    if (expected === REFUSED) return expect(call).rejects.toThrow(/: value.* is (an?|of) /s);
    await call;
    expect(shown(arrived)).toBe(shown(expected));
  };
  await fc.assert(
    fc.asyncProperty(cases, async (each) => void (await arrives(each))),
    { seed: 12, numRuns: 1500 },
  );
});

test("an error keeps its cause, and an AggregateError its errors", async () => {
  const worker = await testWorker();
  const endpoint = await worker.connect({ address: await worker.getAddress() });
  const inner = Object.assign(new RangeError("too far"), { code: "E_FAR", status: 416 });
  const error = new AggregateError([inner], "all failed", { cause: new TypeError("why") });
  await endpoint.tagSendObject(1, error, { richTypes: true });
  expect(shown((await worker.tagRecvObject(1, { richTypes: true })).value)).toBe(shown(error));
  await endpoint.tagSendObject(1, error, { richTypes: false });
  expect((await worker.tagRecvObject(1)).value).toEqual({
    name: "AggregateError",
    message: "all failed",
    cause: { name: "TypeError", message: "why" },
    errors: [{ name: "RangeError", message: "too far", code: "E_FAR", status: 416 }],
  });
});
