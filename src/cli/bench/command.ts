import { availableParallelism, cpus, loadavg } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { formatSocketAddress, isLoopback, type SocketAddress } from "../../base/ip.js";
import type { Endpoint } from "../../index.js";
import { type Command, messageOf, type Terminal, UsageError } from "../command.js";
import {
  describeFlags,
  type Flag,
  parseFlags,
  readHostAndPort,
  readInteger,
  readTimeout,
} from "../flags.js";
import { type Channel, endpointChannel } from "./channels.js";
import { startPeer } from "./local-peer.js";
import { answerRuns, SIZES, timeRun } from "./runs.js";
import { type Row, sweep } from "./sweep.js";
import { LEGEND, type Report, showSize, table } from "./table.js";
import { linkWorker, localWorker, PATIENCE_MS } from "./workers.js";

interface Options {
  readonly serve: boolean;
  readonly host: string;
  readonly port: number;
  readonly ms: number;
  readonly json: boolean;
}

/** Beside perftest's, whose protocol is another. */
const DEFAULT_PORT = 13338;
const DEFAULT_MS = 25_000;
/** The part of a local link's time that is ucxjs's. Node's own channel needs less warming up. */
const UCXJS_PART = 0.6;

const LOCAL_LINKS = [
  { link: "threads", transport: "shm", channel: "postMessage" },
  { link: "processes", transport: "ipc", channel: "node:net on a local socket" },
  { link: "loopback", transport: "tcp", channel: "node:net" },
] as const;

// prettier-ignore
const FLAGS: readonly Flag<Options>[] = [
  { name: "serve", help: "answer clients until interrupted",
    read: () => ({ serve: true }) },
  { name: "host", value: "ADDRESS", help: "with --serve: where to listen (127.0.0.1); 0.0.0.0 is everywhere",
    read: (host) => ({ host }) },
  { name: "port", value: "PORT", help: `the server's port (${DEFAULT_PORT}); a server given 0 picks one`,
    read: (text) => ({ port: readInteger(text, 65_535) }) },
  { name: "seconds", value: "SECONDS", help: `the most time to measure for (${DEFAULT_MS / 1000})`,
    read: (text) => ({ ms: readTimeout(text) }) },
  { name: "json", help: "print one line of JSON for each link",
    read: () => ({ json: true }) },
];

export const bench: Command = {
  summary: "measure this machine or a link, at every size from 8 B to 4 MiB",
  help: [
    "Usage: ucxjs bench [options]          this machine, beside Node's own channels",
    "       ucxjs bench --serve [options]  on one host ...",
    "       ucxjs bench HOST[:PORT]        ... and on another: the link between them",
    "",
    ...describeFlags(FLAGS),
  ].join("\n"),

  async run(args, terminal) {
    const { changes, positionals } = parseFlags(args, FLAGS);
    const [server, stray] = positionals;
    checkUsage(changes, server, stray);
    const { host = "127.0.0.1", port = DEFAULT_PORT, ms = DEFAULT_MS, json } = changes;
    if (changes.serve) return serve({ host, port }, terminal);

    const [load = 0] = loadavg();
    if (load >= Math.max(cpus().length, availableParallelism()))
      terminal.warn(`this machine is busy (load ${load.toFixed(1)}), which slows the figures`);
    const deadline = performance.now() + ms;
    const print = (report: Report): void =>
      terminal.print(json ? JSON.stringify(report) : table(report));
    if (!json) terminal.print(`${describeMachine()}\n`);
    if (server !== undefined)
      print(
        await measureLink(readHostAndPort(server) ?? { host: server, port }, deadline, terminal),
      );
    else
      for (const [index, link] of LOCAL_LINKS.entries()) {
        const share = (deadline - performance.now()) / (LOCAL_LINKS.length - index);
        print(await measureLocal(link, share, terminal));
      }
    if (!json) terminal.print(LEGEND);
  },
};

function checkUsage(given: Partial<Options>, server?: string, stray?: string): void {
  const refuse = (message: string): never => {
    throw new UsageError(message);
  };
  if (stray !== undefined) refuse(`expected one host, but got "${server ?? ""}" and "${stray}"`);
  if (given.ms === 0) refuse("--seconds must be more than 0");
  if (given.serve) {
    if (server !== undefined) refuse("a server takes its address by --host");
    if (given.json || given.ms) refuse("--json and --seconds go with the client");
  } else if (given.host !== undefined)
    refuse("--host goes with --serve; a client takes HOST or HOST:PORT");
  else if (server === undefined && given.port !== undefined)
    refuse("--port goes with --serve or a host");
  else if (readHostAndPort(server ?? "") && given.port !== undefined)
    refuse("give the port once: as HOST:PORT, or with --port");
}

function describeMachine(): string {
  const model = cpus()[0]?.model.trim() ?? process.arch;
  return `${model}, ${availableParallelism()} CPUs, Node ${process.versions.node}`;
}

async function serve(address: SocketAddress, terminal: Terminal): Promise<void> {
  const worker = await linkWorker();
  try {
    const listener = await worker.listen(address);
    terminal.print(`Listening on ${listener.host} port ${listener.port}`);
    if (isLoopback(listener.host)) terminal.warn("for other hosts, give --host 0.0.0.0");
    for (;;) void answer(await listener.accept(), terminal);
  } finally {
    await worker.close({ force: true });
  }
}

async function answer(client: Endpoint, terminal: Terminal): Promise<void> {
  terminal.warn(`answering ${client.name}`);
  const error: unknown = await answerRuns(endpointChannel(client)).catch((cause: unknown) => cause);
  if (client.state === "open") terminal.warn(`dropping ${client.name}: ${messageOf(error)}`);
  await client.close({ force: true, discard: true });
}

async function measureLink(
  address: SocketAddress,
  deadline: number,
  terminal: Terminal,
): Promise<Report> {
  const link = formatSocketAddress(address);
  const worker = await linkWorker();
  try {
    const endpoint = await worker.connect(address).catch((cause: unknown) => {
      const advice = "is `ucxjs bench --serve --host 0.0.0.0` running there?";
      throw new Error(`${messageOf(cause).replace(" (timeouts.connectMs)", "")}; ${advice}`, {
        cause,
      });
    });
    const channel = endpointChannel(endpoint);
    // Another program's listener would keep the connection alive, and never answer.
    const first = timeRun(channel, { size: 8, isPingPong: true, iterations: 1 });
    if (!(await Promise.race([first, sleep(PATIENCE_MS, undefined, { ref: false })])))
      throw new Error(`${link} does not answer as \`ucxjs bench --serve\` does`);
    const rows = await measure(link, channel, deadline, terminal);
    return { link, lane: endpoint.lanes[0], rows };
  } finally {
    await worker.close({ force: true });
  }
}

async function measureLocal(
  { link, transport, channel }: (typeof LOCAL_LINKS)[number],
  ms: number,
  terminal: Terminal,
): Promise<Report> {
  const start = performance.now();
  const worker = await localWorker(transport);
  const listener = await worker.listen({ port: 0 });
  const peer = await startPeer(transport, listener.port);

  async function measureBoth(): Promise<Report> {
    const endpoint = await listener.accept();
    const ours = endpointChannel(endpoint);
    const rows = await measure(`${link}, ucxjs`, ours, start + UCXJS_PART * ms, terminal);
    const theirs = await measure(`${link}, Node`, await peer.nodeChannel, start + ms, terminal);
    return { link, lane: endpoint.lanes[0], rows, node: { channel, rows: theirs } };
  }

  try {
    return await Promise.race([measureBoth(), peer.lost]);
  } finally {
    await peer.stop();
    await worker.close({ force: true });
  }
}

async function measure(
  name: string,
  channel: Channel,
  deadline: number,
  terminal: Terminal,
): Promise<Row[]> {
  if (!terminal.status) terminal.warn(`measuring ${name}`);
  const rows = await sweep(channel, deadline, (size) =>
    terminal.status?.(`${name}: ${size ? showSize(size) : "warming up"}`),
  );
  if (rows.length < SIZES.length) terminal.warn(`${name}: the larger sizes need more --seconds`);
  return rows;
}
