import { ignore } from "../../base/errors.js";
import { createWorker, decodeAddress, type ErrorMode, type SocketAddress } from "../../index.js";
import { type Command, messageOf, UsageError } from "../command.js";
import {
  describeFlags,
  type Flag,
  parseFlags,
  readChoice,
  readHostAndPort,
  readTimeout,
} from "../flags.js";
import { describeAddress, describeWorker, toJson } from "./describe.js";

type Listener = SocketAddress | { readonly url: string };

interface Options {
  readonly json: boolean;
  readonly listener: Listener;
  readonly timeoutMs: number;
  readonly errorMode: ErrorMode;
  readonly address: Uint8Array;
}

/** One answer in both forms. */
interface Report {
  readonly text: string;
  readonly data: unknown;
}

/** Someone is waiting at a terminal, where the library's default allows for a busy peer. */
const CONNECT_TIMEOUT_MS = 10_000;

// prettier-ignore
const FLAGS: readonly Flag<Options>[] = [
  { name: "connect", value: "TARGET", help: "connect to HOST:PORT or a ws URL, and show the lanes and protocols chosen",
    read: (text) => ({ listener: text.includes("://") ? readUrl(text) : readAddress(text) }) },
  { name: "timeout", value: "SECONDS", help: "with --connect: give up after this long (10); 0 never does",
    read: (text) => ({ timeoutMs: readTimeout(text) || Infinity }) },
  { name: "error-mode", value: "MODE", help: "with --connect: peer or none (peer)",
    read: (text) => ({ errorMode: readChoice<ErrorMode>(text, ["peer", "none"]) }) },
  { name: "address", value: "HEX", secret: true, help: "decode a packed worker address",
    read: (text) => ({ address: readHex(text) }) },
  { name: "json", help: "print JSON",
    read: () => ({ json: true }) },
];

export const info: Command = {
  summary: "show transports, devices and settings; explain a connection; decode an address",
  help: [
    "Usage: ucxjs info [options]",
    "",
    "Without options, shows the transports, devices, limits and settings that a worker",
    "gets here, with the UCX_* variables applied.",
    "",
    ...describeFlags(FLAGS),
  ].join("\n"),

  async run(args, terminal) {
    const { changes, positionals } = parseFlags(args, FLAGS);
    const { json, listener, errorMode, timeoutMs, address } = changes;
    const [stray] = positionals;
    // Only its start, as it may be an address whose flag was forgotten.
    const start = stray?.replace(/(?<=^.{40}).+/s, "...");
    if (start !== undefined) throw new UsageError(`unexpected argument "${start}"; see --help`);
    if (listener && address) throw new UsageError("give only one of --connect and --address");
    if (errorMode && !listener) throw new UsageError("--error-mode goes with --connect");
    if (timeoutMs && !listener) throw new UsageError("--timeout goes with --connect");

    const { text, data } = address
      ? reportAddress(address)
      : await (listener ? reportConnection(listener, changes) : reportWorker());
    terminal.print(json ? toJson(data) : text);
  },
};

function reportAddress(bytes: Uint8Array): Report {
  const address = decodeAddress(bytes);
  return { text: describeAddress(address), data: address };
}

async function reportWorker(): Promise<Report> {
  const worker = await createWorker();
  const facts = worker.info();
  const { devices, settings, sharedMemoryObstacle } = facts;
  await worker.close();
  const data = { transports: settings.transports, devices, settings, sharedMemoryObstacle };
  return { text: describeWorker(facts), data };
}

async function reportConnection(
  listener: Listener,
  { errorMode, timeoutMs = CONNECT_TIMEOUT_MS }: Partial<Options>,
): Promise<Report> {
  const worker = await createWorker({ timeouts: { connectMs: timeoutMs, closeMs: timeoutMs } });
  try {
    const endpoint = await worker.connect({ ...listener, errorMode });
    await endpoint.ready;
    const explanation = endpoint.explain();
    return { text: explanation, data: { peer: endpoint.name, lanes: endpoint.lanes, explanation } };
  } catch (cause) {
    throw new Error(messageOf(cause).replace("timeouts.connectMs", "--timeout"), { cause });
  } finally {
    // The listener may be no server that answers a close, and nothing was sent to it.
    await worker.close().catch(ignore);
  }
}

function readUrl(url: string): Listener {
  if (/^wss?:/i.test(url) && URL.canParse(url)) return { url };
  throw new UsageError("expected a ws or wss URL, such as ws://node7:8080/ucx");
}

function readAddress(text: string): SocketAddress {
  const address = readHostAndPort(text);
  if (address) return address;
  throw new UsageError("expected HOST:PORT, such as node7:13337 or [::1]:13337, or a ws URL");
}

/** Takes hex as debuggers and dumps print it, with 0x and separators. */
function readHex(text: string): Uint8Array {
  const digits = text.replace(/\b0x|[\s:,]/gi, "");
  if (!/^([\da-f]{2})+$/i.test(digits))
    throw new UsageError("expected two hex digits for each byte");
  return Buffer.from(digits, "hex");
}
