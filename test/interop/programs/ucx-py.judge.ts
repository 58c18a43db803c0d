import { expect, test } from "vitest";
import { listenPython } from "../../../src/python.js";
import { testWorker } from "../../support/lanes.js";
import { describeLibrary, startLibrary } from "./python-cases.js";

describeLibrary("ucx-py");

test("a ucx-py that is killed while idle has not closed in the ordinary way", async () => {
  const py = await startLibrary("ucx-py");
  const listener = await listenPython(await testWorker(), { library: "ucx-py" });
  await py(`ep = await lib.create_endpoint("127.0.0.1", ${listener.port})`);
  const peer = await listener.accept();
  await py.child.stop();
  expect((await peer.closed).error?.code).toBe("UCS_ERR_CONNECTION_RESET");
});
