import { expect, test } from "vitest";
import { startExample } from "../support/examples.js";
import { projectWithExamples, startPython } from "./start.js";

const project = projectWithExamples();

test("the example gets the identity of a Dask scheduler with one worker", async () => {
  const py = startPython("dask");
  const [id, address] = (await py(`
    from distributed import Scheduler, Worker
    quiet = dict(protocol="ucx", host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0")
    scheduler = await Scheduler(port=0, **quiet)
    worker = await Worker(scheduler.address, nthreads=3, **quiet)
    [scheduler.id, scheduler.address]`)) as string[];
  const client = await startExample("dask-identity", [address!], project).exited;
  const stdout = `${id} at ${address}: 1 workers, 3 threads\n`;
  expect(client).toMatchObject({ code: 0, stdout, stderr: "" });
});
