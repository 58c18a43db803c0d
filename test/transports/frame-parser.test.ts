import fc from "fast-check";
import { expect, test } from "vitest";
import { dataViewOf } from "../../src/base/bytes.js";
import { Reader } from "../../src/base/reader.js";
import { encode } from "../../src/base/writer.js";
import { FrameParser } from "../../src/transports/frame-parser.js";

const frames = fc.array(
  fc.record({
    payload: fc.uint8Array({ maxLength: 40 }),
    body: fc.uint8Array({ maxLength: 40 }),
    suspends: fc.boolean(),
  }),
  { maxLength: 20 },
);

test("frames and bodies come out the same however the stream is cut or suspended", () => {
  const property = fc.property(
    frames,
    fc.array(fc.integer({ min: 1, max: 90 }), { minLength: 1 }),
    fc.boolean(),
    (sent, cuts, resumes) => {
      const stream = encode((out) =>
        sent.forEach(({ payload, body }, id) =>
          out.u8(id).u32(payload.length).raw(payload).raw(body),
        ),
      );
      const seen = [];
      const parser = new FrameParser(
        {
          onFrame(id, frame) {
            const body = new Uint8Array(sent[id].body.length);
            let filled = 0;
            seen.push({ payload: frame.take(frame.remaining), body, suspends: sent[id].suspends });
            parser.expectBody(body.length, {
              space: (length) => body.subarray(filled, filled + length),
              filled: (length) => (filled += length),
            });
            return !sent[id].suspends;
          },
        },
        100,
      );
      for (let at = 0, turn = 0; at < stream.length; turn++) {
        const chunk = stream.slice(at, (at += cuts[turn % cuts.length]));
        parser.feed(chunk, dataViewOf(chunk), 0, chunk.length);
        chunk.fill(0xff); // A chunk is only on loan.
        if (resumes && parser.suspended) parser.resume();
      }
      while (parser.suspended) parser.resume();
      expect(seen).toEqual(sent);
      expect(parser.unfinished).toBe(false);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("64-bit fields survive encoding, as numbers up to 2^53 and as bigints beyond", () => {
  const values = [
    0,
    2 ** 31 + 1,
    2 ** 32,
    2 ** 32 + 5,
    Number.MAX_SAFE_INTEGER,
    2n ** 53n,
    2n ** 64n - 1n,
  ];
  const input = new Reader(encode((out) => values.forEach((value) => out.u64(value))));
  expect(values.map(() => input.u64())).toEqual(values);
});
