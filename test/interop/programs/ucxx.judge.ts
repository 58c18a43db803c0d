import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../support/project.js";
import { startExample } from "../support/examples.js";
import { describeLibrary } from "./python-cases.js";
import { projectWithExamples, startProgram } from "./start.js";

const project = projectWithExamples();

describeLibrary("ucxx");

test("the example sends a NumPy array to UCXX, and gets one back", async () => {
  const server = startProgram("ucxx", [join(ROOT, "examples/numpy-ucxx.py"), "0"]);
  const [, port] = await server.waitForOutput(/Listening on port (\d+)\n/);
  const client = await startExample("numpy-ucxx", [port!], project).exited;
  expect(client).toMatchObject({ code: 0, stdout: "Column sums: 5, 7, 9\n", stderr: "" });
});
