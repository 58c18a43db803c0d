import { PassThrough } from "node:stream";
import type { Command, Terminal } from "../command.js";
import { type Batch, type PlannedTest, planTests, readBatch, soleTest } from "./batch.js";
import { type Assumption, runAsClient } from "./client.js";
import { Control } from "./control.js";
import { installedRelease, pinToCpus } from "./host-tools.js";
import { measure } from "./measure.js";
import { HELP, type Options, parseOptions } from "./options.js";
import { decodeRecord } from "./record.js";
import { banner } from "./report.js";
import { serve } from "./server.js";
import type { Side } from "./session.js";
import { reportSkips, requireRunnable } from "./skipping.js";
import { acceptClient, connectToServer } from "./sockets.js";
import { withServerThread } from "./threads.js";
import { DEFAULT_RELEASE } from "./versions.js";

export const perftest: Command = {
  summary: "measure latency, bandwidth and message rate, against ucx_perftest or itself",
  help: HELP,
  async run(args, terminal) {
    const options = parseOptions(args);
    const { host, loopback, threads, cpus } = options;
    const batches = options.batchFiles.map(readBatch);
    const isServer = host === undefined && !loopback && !threads;
    const plan = isServer ? [] : planTests(options.params, batches);
    requireRunnable(plan);
    for (const warning of options.warnings) terminal.warn(warning);
    for (const { place, warnings } of batches.flat())
      for (const warning of warnings) terminal.warn(`${place}: ${warning}`);
    if (cpus !== undefined) pinToCpus(cpus, terminal);

    if (host !== undefined) await beClient(host, options, plan, terminal);
    else if (threads) await beBothThreads(options, batches, plan, terminal);
    else if (loopback) await beOwnPeer(options, plan, terminal);
    else await beServer(options, batches, terminal);
    reportSkips(plan);
  },
};

async function beServer(
  options: Options,
  batches: readonly Batch[],
  terminal: Terminal,
): Promise<void> {
  const client = await acceptClient(options, terminal);
  reportSkips(await closing(client.control, serve(client, batches, { threads: false, terminal })));
}

async function beClient(
  host: string,
  options: Options,
  plan: readonly PlannedTest[],
  terminal: Terminal,
): Promise<void> {
  const assumed = assumeRelease(options);
  const control = new Control(
    await connectToServer(host, options),
    "the server",
    options.timeoutMs,
  );
  await closing(control, runAsClient(control, options, plan, assumed, terminal));
}

function beBothThreads(
  options: Options,
  batches: readonly Batch[],
  plan: readonly PlannedTest[],
  terminal: Terminal,
): Promise<void> {
  const assumed = { release: options.release ?? DEFAULT_RELEASE, source: "this process" };
  return withServerThread(batches, (control) =>
    runAsClient(control, options, plan, assumed, terminal),
  );
}

/** Whatever this side writes to its control connection, it reads back as the peer's. */
async function beOwnPeer(
  options: Options,
  plan: readonly PlannedTest[],
  terminal: Terminal,
): Promise<void> {
  const control = new Control(new PassThrough(), "the loopback peer", 0);
  const side: Side = {
    role: "loopback",
    control,
    threads: false,
    meet: (record) => Promise.resolve({ peer: decodeRecord(record), release: DEFAULT_RELEASE }),
  };
  const params = soleTest(plan);
  if (params && !options.json) terminal.print(banner(params).join("\n"));
  await closing(control, measure(side, options, plan, terminal));
}

function assumeRelease({ release }: Options): Assumption {
  if (release !== undefined) return { release, source: "as --ucx-version says" };
  const installed = installedRelease();
  return installed === undefined
    ? { release: DEFAULT_RELEASE, source: "the default" }
    : { release: installed, source: "as ucx_info on this host is" };
}

function closing<T>(control: Control, work: Promise<T>): Promise<T> {
  return work.then(
    (result) => {
      control.close();
      return result;
    },
    (error: unknown) => {
      control.abandon();
      throw error;
    },
  );
}
