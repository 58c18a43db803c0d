import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseOptions } from "../../src/cli/perftest/options.js";
import {
  bufferSize,
  DEFAULT_PARAMS,
  MAX_BUFFER_BYTES,
  MAX_PIECES,
  type Params,
} from "../../src/cli/perftest/params.js";
import { decodeRecord, encodeRecord } from "../../src/cli/perftest/record.js";
import { decodeRequest, encodeRequest } from "../../src/cli/perftest/request.js";
import { clientRelease } from "../../src/cli/perftest/server.js";
import { TESTS } from "../../src/cli/perftest/tests.js";
import { commandId, dialectOf, layoutOf, testId } from "../../src/cli/perftest/versions.js";
import { decodeAddress, UcxError } from "../../src/index.js";
import { words } from "./support.js";

/** All that each release of ucx_perftest sent as a client with CAPTURED_OPTIONS before it waited. */
const CAPTURES = Object.entries<string>(
  JSON.parse(readFileSync(new URL("fixtures/native-requests.json", import.meta.url), "utf8")),
).map(([version, base64]) => ({
  release: Number(version.slice(2)),
  bytes: Buffer.from(base64, "base64"),
}));
const CAPTURED_OPTIONS =
  "-t ucp_am_bw -s 16,48 -i 64 -D iov,contig -n 1234 -w 56 -O 7 -H 9 -R 99 -C -U -r recv_data -e -E sleep";
const { params: capturedParams } = parseOptions(words(CAPTURED_OPTIONS));

const SEEDED = { seed: 1337, numRuns: 2000 };

/** A request as a server sees it: with the client's address blob behind it. */
function onTheWire(params: Params, release: number): Buffer {
  const record = encodeRecord({
    workerAddress: new Uint8Array(53),
    rkey: new Uint8Array(9),
    bufferAddress: 4096n,
  });
  const prefix = Buffer.alloc(8);
  prefix.writeUInt32LE(record.length);
  return Buffer.concat([encodeRequest(params, release), prefix, record]);
}

describe.each(CAPTURES)("a request of native 1.$release", ({ release, bytes }) => {
  test("gives its parameters and its dialect", () => {
    const request = decodeRequest(bytes)!;
    const threadMode = release >= 18 ? "serialized" : "single";
    expect(request.params).toEqual({ ...capturedParams, threadMode });
    expect(request.layout).toBe(layoutOf(release));

    const { workerAddress } = decodeRecord(bytes.subarray(request.length + 8));
    const detected = clientRelease(request, decodeAddress(workerAddress).release);
    expect(dialectOf(detected)).toEqual(dialectOf(release));
    if (release >= 16) expect(detected).toBe(release);
  });

  test("is never misread while it is incomplete", () => {
    const whole = decodeRequest(bytes);
    for (let length = 0; length < bytes.length; length++) {
      expect(decodeRequest(bytes.subarray(0, length)) ?? whole).toEqual(whole);
    }
  });

  test("has the test id that ucxjs sends", () => {
    const { testId: at } = layoutOf(release);
    expect(encodeRequest(capturedParams, release).readInt32LE(at)).toBe(bytes.readInt32LE(at));
  });

  test("is recognised although -d and -x replace the names", () => {
    const renamed = Buffer.from(bytes.toString("latin1").replaceAll("<none>", "mlx5_0"), "latin1");
    expect(decodeRequest(renamed)?.layout).toBe(layoutOf(release));
  });
});

test("-e is also a mode from 1.23 on, in a field that means something else before", () => {
  const field = (bytes: Buffer) => bytes.readUInt32LE(312);
  for (const { release, bytes } of CAPTURES.filter((capture) => capture.release >= 22)) {
    expect(field(bytes)).toBe(release - 22);
    expect(field(encodeRequest(capturedParams, release))).toBe(release - 22);
  }
});

test("1.20 numbers what follows put differently from the releases around it", () => {
  const get = TESTS.find(({ name }) => name === "ucp_get")!;
  expect([17, 19, 20, 21].map((release) => commandId(get, release))).toEqual([2, 2, 5, 2]);
  expect([17, 19, 20, 21].map((release) => testId(get, release))).toEqual([16, 17, 23, 17]);
});

test.each([
  ["a UCT test", 0, 0, /UCT test/],
  ["threads", 16, 4, /several threads/],
  ["GPU memory", 32, 1, /host's \(-m\)/],
  ["an accelerator", 36, 1, /accelerator/],
  ["validation", 56, 0x82, /validation of the data \(-V\)/],
  ["failover", 312, 2, /failover/],
  ["an unknown command", 4, 77, /command 77/],
  ["a huge window", 96, 2 ** 31, /unfinished operations/],
  ["a huge header", 304, 2 ** 20, /header/],
  ["a huge message", 588, 1, /bytes in a message/],
  ["a huge stride", 84, 1, /bytes in a message/],
])("a request for %s is refused", (_what, offset, value, message) => {
  const bytes = onTheWire({ ...DEFAULT_PARAMS, test: TESTS[0] }, 22);
  bytes.writeUInt32LE(value, offset);
  expect(() => decodeRequest(bytes)).toThrow(message);
});

describe("properties", () => {
  const datatype = fc.constantFrom("contig", "iov");
  const anyParams: fc.Arbitrary<Params> = fc.record({
    test: fc.constantFrom(undefined, ...TESTS),
    sizes: fc.array(fc.oneof(fc.nat(200), fc.nat(2 ** 20)), {
      minLength: 1,
      maxLength: 80,
      size: "max",
    }),
    stride: fc.nat(2 ** 20),
    sendDatatype: datatype,
    receiveDatatype: datatype,
    iterations: fc.oneof(fc.constant(Infinity), fc.integer({ min: 1, max: 2 ** 50 })),
    warmupIterations: fc.maxSafeNat(),
    window: fc.nat(65_536),
    amHeaderSize: fc.nat(8140),
    percentile: fc.double({ min: 0, max: 100, noNaN: true }),
    waitMode: fc.constantFrom("default", "poll", "sleep"),
    wildcardTag: fc.boolean(),
    probeFirst: fc.boolean(),
    streamInPlace: fc.boolean(),
    copyAmData: fc.boolean(),
    peerErrorMode: fc.boolean(),
    threadMode: fc.constantFrom("single", "serialized", "multi"),
    wakeup: fc.boolean(),
    preregister: fc.boolean(),
    mapNonBlocking: fc.boolean(),
  });
  const anyRelease = fc.integer({ min: 12, max: 23 });

  const edit = fc.record({
    at: fc.nat(700),
    byte: fc.oneof(fc.constantFrom(0, 1, 255), fc.nat(255)),
  });
  const damaged = (original: fc.Arbitrary<Buffer>) =>
    fc.tuple(original, fc.array(edit, { maxLength: 12 })).map(([bytes, edits]) => {
      const copy = Buffer.from(bytes);
      for (const { at, byte } of edits) copy[at % copy.length] = byte;
      return copy;
    });
  const noise = fc.uint8Array({ maxLength: 800, size: "max" });

  function orRefused<T>(decode: () => T): T | undefined {
    try {
      return decode();
    } catch (error) {
      if (error instanceof UcxError) return undefined;
      throw error;
    }
  }

  test("a server reads back the parameters and the exact release of a ucxjs client", () => {
    const property = fc.property(anyParams, anyRelease, (params, release) => {
      const request = decodeRequest(onTheWire(params, release))!;
      expect(request.params).toEqual(params);
      expect(clientRelease(request, undefined)).toBe(release);
    });
    fc.assert(property, SEEDED);
  });

  test("any bytes give a bounded request, a wait for more, or a UcxError", () => {
    const captured = fc.constantFrom(...CAPTURES.map(({ bytes }) => bytes));
    const property = fc.property(fc.oneof(damaged(captured), noise), (bytes) => {
      const request = orRefused(() => decodeRequest(bytes));
      if (!request) return;
      expect(request.length).toBeLessThan(bytes.length);
      expect(request.params.sizes.length).toBeLessThanOrEqual(MAX_PIECES);
      expect(bufferSize(request.params)).toBeLessThanOrEqual(MAX_BUFFER_BYTES);
    });
    fc.assert(property, { ...SEEDED, numRuns: 10_000 });
  });

  test("the wait for more ends before the longest request would", () => {
    const bytes = Buffer.alloc(584 + 8 * MAX_PIECES + 48, 0xff);
    encodeRequest({ ...DEFAULT_PARAMS, sizes: Array(MAX_PIECES).fill(1) }, 22).copy(bytes);
    expect(decodeRequest(bytes.subarray(0, -1))).toBeUndefined();
    expect(() => decodeRequest(bytes)).toThrow(/not a test request/);
  });

  test("any bytes give a record that lies within them, or a UcxError", () => {
    const valid = fc
      .record({
        workerAddress: fc.uint8Array(),
        rkey: fc.uint8Array(),
        bufferAddress: fc.bigInt(0n, 2n ** 64n - 1n),
      })
      .map(encodeRecord);
    const property = fc.property(fc.oneof(damaged(valid), noise), (bytes) => {
      const record = orRefused(() => decodeRecord(bytes));
      if (record) expect(40 + record.workerAddress.length + record.rkey.length).toBe(bytes.length);
    });
    fc.assert(property, SEEDED);
  });
});
