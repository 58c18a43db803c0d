// A skipped GPU test, against a peer whose address shows a GPU.
import { PassThrough } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { encode } from "../../src/base/writer.js";
import { parseBatch, planTests, type SkippedTest } from "../../src/cli/perftest/batch.js";
import { Control } from "../../src/cli/perftest/control.js";
import { DEFAULT_PARAMS } from "../../src/cli/perftest/params.js";
import { Skipper } from "../../src/cli/perftest/skipping.js";
import { extraEntry, WORKER_FORM, writeAddress } from "../../src/wireup/address/packed-address.js";

const batch = parseBatch("tests", Buffer.from("managed -t tag_bw -m host,cuda-managed"));
const skipped = planTests(DEFAULT_PARAMS, [batch])[0] as SkippedTest;

function peerWith(transport: string) {
  const address = { uuid: 1n, entries: [extraEntry(transport, new Uint8Array(8))] };
  const workerAddress = encode((out) => writeAddress(out, address, WORKER_FORM));
  return { workerAddress, rkey: new Uint8Array(), bufferAddress: 0n };
}

/** The peer answers each message with the same. */
function start() {
  const stream = new PassThrough();
  const sent: Buffer[] = [];
  stream.on("data", (chunk) => sent.push(chunk));
  const control = new Control(stream, "the server", 0);
  onTestFinished(() => control.close());
  return { sent, skipper: new Skipper(control, { print() {}, warn() {} }) };
}

test.each([
  ["cuda_copy", -22],
  ["rocm_copy", undefined],
])("a peer with %s is sent the status %s", async (transport, status) => {
  const { sent, skipper } = start();
  skipper.learn(peerWith(transport));
  await skipper.skip(skipped);
  expect(sent.at(-1)?.readInt8(8)).toBe(status);
});

test("a GPU that shows only afterwards ends the run, since the peer is at another test", async () => {
  const { skipper } = start();
  await skipper.skip(skipped);
  expect(() => skipper.learn(peerWith("cuda_copy"))).toThrow("has a GPU, and is running managed");
});
