// Both modules in a process of their own, from the built package.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createAgent } from "../../src/nixl.js";
import { listenPython } from "../../src/python.js";
import { start } from "../interop/support/processes.js";
import { text } from "../support/bytes.js";
import { testWorker } from "../support/lanes.js";
import { projectWithUcxjs } from "../support/project.js";

const project = projectWithUcxjs();

/** It has an unreferenced worker, which it never closes. */
function startProgram(name: string, code: string) {
  const file = join(project, `${name}.js`);
  const imports = `
    import { createWorker } from "ucxjs";
    import { createAgent } from "ucxjs/nixl";
    import { connectPython } from "ucxjs/python";
    const worker = (await createWorker()).unref();`;
  writeFileSync(file, imports + code);
  return start(process.execPath, [file]);
}

test("a waiting amRecv keeps a process alive, and an idle peer does not", async () => {
  const listener = await listenPython(await testWorker(), { library: "ucx-py" });
  const program = startProgram(
    "python",
    `const peer = await connectPython(worker, { port: ${listener.port} });
    console.log("waiting");
    console.log(String(Buffer.from(await peer.amRecv())));`,
  );
  const peer = await listener.accept();
  await program.waitForOutput(/waiting/);
  await peer.endpoint.flush();
  await peer.amSend(text("done"));
  expect(await program.exited).toMatchObject({ code: 0, output: "waiting\ndone\n" });
});

test("a loop over notifications keeps a process alive, and an idle agent does not", async () => {
  const program = startProgram(
    "nixl",
    `const agent = await createAgent(worker, "far");
    console.log(Buffer.from(await agent.metadata()).toString("hex"));
    for await (const { from } of agent.notifications()) { console.log(from); break; }`,
  );
  const [line] = await program.waitForOutput(/^\w+\n/);
  const agent = await createAgent(await testWorker(), "near");
  await (await agent.addRemote(Buffer.from(line.trim(), "hex"))).notify("");
  expect(await program.exited).toMatchObject({ code: 0, output: `${line}near\n` });
});

test("calls that are not awaited do not end the process when the peer goes", async () => {
  const listener = await listenPython(await testWorker(), { library: "ucxx" });
  const program = startProgram(
    "unawaited",
    `const peer = await connectPython(worker, { port: ${listener.port} });
    process.removeAllListeners("warning").on("warning", ({ message }) => console.log(message));
    const [big, { signal }] = [new Uint8Array(2 ** 20), new AbortController()];
    peer.send(big), peer.sendObj(big), peer.sendMulti([big], { signal }), peer.amRecv();
    peer.recv(), peer.recv({ signal }), peer.recvObj(), peer.recvMulti({ signal });
    console.log("started");
    console.log((await peer.closed).error.code);`,
  );
  const peer = await listener.accept();
  await program.waitForOutput(/started/);
  await peer.close({ force: true });
  const { code, output } = await program.exited;
  expect([code, output.trim().split("\n").sort()]).toEqual([
    0,
    ["UCS_ERR_CONNECTION_RESET", expect.stringMatching(/^a call that nothing awaits/), "started"],
  ]);
});
