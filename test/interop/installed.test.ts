// The short suite's real UCX: every protocol in each role, with whichever release is on PATH.
import { test } from "vitest";
import { converseWithNative, PAIRWISE_ARRANGEMENTS, titleOf } from "./peer/conversation.js";
import { findOnPath, installationsOnPath } from "./support/installations.js";

const [ucx] = installationsOnPath();
const canCompile = process.env.CC !== undefined || findOnPath("cc").length > 0;

if (ucx && canCompile) {
  for (const arrangement of PAIRWISE_ARRANGEMENTS) {
    test(`UCX ${ucx.version}: ${titleOf(arrangement)}`, (context) =>
      converseWithNative(context, { ...arrangement, ucx }));
  }
} else {
  test("conversations with native UCX", (context) => {
    const reason = "they need ucx_info on PATH, UCX's headers and a C compiler";
    // Most reporters leave out the reason for a skip.
    process.stderr.write(`Skipping the conversations with native UCX: ${reason}.\n`);
    context.skip(reason);
  });
}
