// Worker addresses recorded from every release. Needs no UCX.
import { describe, expect, test } from "vitest";
import { decodeAddress } from "../../../src/index.js";
import { isAtLeast } from "../support/installations.js";
import { bytesOf, CAPTURES } from "./load.js";

describe.each(CAPTURES)("a worker address of UCX $version", (capture) => {
  const minor = Number(capture.version.split(".")[1]);

  test.each([
    { format: "v1", version: 1, statesReleaseFrom: "1.16" },
    { format: "v2", version: 2, statesReleaseFrom: "1.17" },
  ] as const)("in format $format", ({ format, version, statesReleaseFrom }) => {
    const { workerAddress, dataPort } = capture[format].server;
    const decoded = decodeAddress(bytesOf(workerAddress));
    expect(decoded).toMatchObject({
      version,
      release: isAtLeast(capture.version, statesReleaseFrom) ? minor % 16 : undefined,
      ucxjs: undefined,
      entries: [{ transport: "tcp", host: "127.0.0.1", port: dataPort }],
    });
    expect(decodeAddress(bytesOf(`${workerAddress}ff00a5`))).toEqual(decoded);
  });

  test("with shared memory", () => {
    const { entries } = decodeAddress(bytesOf(capture.fullAddress));
    expect(entries.map(({ transport }) => transport).sort()).toEqual([
      "posix",
      "self",
      "sysv",
      "tcp",
    ]);
  });

  test("is refused when cut short at any byte", () => {
    for (const hex of [capture.fullAddress, capture.v2.server.workerAddress]) {
      const bytes = bytesOf(hex);
      for (let length = 0; length < bytes.length; length++) {
        expect(() => decodeAddress(bytes.subarray(0, length))).toThrow(
          expect.objectContaining({ code: "UCS_ERR_INVALID_ADDR" }),
        );
      }
    }
  });
});
