import { UsageError } from "../command.js";
import { describeFlags, type Flag, parseFlags, readInteger, readTimeout } from "../flags.js";
import { DEFAULT_PARAMS, type Params } from "./params.js";
import type { Format } from "./report.js";
import { doubtsAbout, refuse, refused, separateErrorModes, TEST_FLAGS } from "./test-flags.js";
import { TESTS } from "./tests.js";
import { DEFAULT_RELEASE, KNOWN_RELEASES, parseRelease } from "./versions.js";

interface RunSettings extends Format {
  readonly port: number;
  readonly ipv6: boolean;
  readonly loopback: boolean;
  readonly threads: boolean;
  readonly cpus: string | undefined;
  readonly release: number | undefined;
  readonly timeoutMs: number;
  readonly json: boolean;
  readonly explain: boolean;
}

export interface Options extends RunSettings {
  /** The server to connect to. */
  readonly host: string | undefined;
  readonly batchFiles: readonly string[];
  readonly params: Params;
  readonly warnings: readonly string[];
}

const DEFAULTS: RunSettings = {
  port: 13337,
  ipv6: false,
  loopback: false,
  threads: false,
  cpus: undefined,
  release: undefined,
  timeoutMs: 10_000,
  json: false,
  explain: false,
  csv: false,
  finalOnly: false,
  groupDigits: false,
};

const NO_MPI = "the sides meet over TCP, without MPI or MAD";

// prettier-ignore
const RUN_FLAGS: readonly Flag<RunSettings>[] = [
  { name: "p", value: "PORT", help: "the server's control port (13337); a server given 0 picks one",
    read: (text) => ({ port: readInteger(text, 65_535) }) },
  { name: "6", help: "use IPv6 for the control connection",
    read: () => ({ ipv6: true }) },
  { name: "ucx-version", value: "X.Y", help: `the server's UCX, ${KNOWN_RELEASES} (that of ucx_info, else 1.${DEFAULT_RELEASE})`,
    read: (text) => ({ release: readRelease(text) }) },
  { name: "l", help: "loopback: one worker that sends to itself",
    read: () => ({ loopback: true }) },
  { name: "threads", help: "both sides in this process, on two threads, over shared memory",
    read: () => ({ threads: true }) },
  { name: "b", value: "FILE", help: "run the tests in a batch file; the server needs the same -b",
    read: () => ({}) },
  { name: "c", value: "CPUS", help: "pin to these CPUs, such as 0 or 2,3",
    read: (text) => ({ cpus: text.split(",").map((cpu) => readInteger(cpu)).join() }) },
  { name: "timeout", value: "SECONDS", help: "give up on a peer that is silent this long (10); 0 never does",
    read: (text) => ({ timeoutMs: readTimeout(text) }) },
  { name: "f", help: "print only the final row",
    read: () => ({ finalOnly: true }) },
  { name: "v", help: "print CSV",
    read: () => ({ csv: true }) },
  { name: "json", help: "print one line of JSON for each test",
    read: () => ({ json: true }) },
  { name: "X", help: "explain the lane and the protocol for each size",
    read: () => ({ explain: true }) },
  { name: "N", help: "separate thousands",
    read: () => ({ groupDigits: true }) },

  { name: "P", value: "value",
    read: (text) => (text === "0" ? {} : refuse(NO_MPI)) },
  refused("K", NO_MPI, "value"),
  ...["g", "G", "daemon-local", "daemon-remote"].map((name) => refused(name, "there is no offload daemon", "value")),
];

export const HELP = [
  "Usage: ucxjs perftest [options]                    be the server",
  "       ucxjs perftest HOST -t TEST [options]       be the client",
  "       ucxjs perftest --threads -t TEST [options]  be both",
  "",
  "Runs the UCP tests of ucx_perftest, against ucx_perftest or against itself.",
  "The client chooses the test and prints the results.",
  "",
  "Tests:",
  ...TESTS.map(({ name, title }) => `  ${name.padEnd(22)}${title}`),
  "",
  "Options of a test (defaults in brackets):",
  ...describeFlags(TEST_FLAGS),
  "",
  "Options of the run:",
  ...describeFlags(RUN_FLAGS),
  "",
  "UCX_TLS and UCX_NET_DEVICES choose transports and devices.",
].join("\n");

export function parseOptions(args: readonly string[]): Options {
  const flags = [...RUN_FLAGS, ...TEST_FLAGS];
  const { changes, values, positionals, refusals } = parseFlags<RunSettings & Params>(
    separateErrorModes(args),
    flags,
  );
  if (refusals.length > 0) throw new UsageError(refusals[0]);
  const [host, stray] = positionals;
  if (stray !== undefined) {
    throw new UsageError(`expected one host, but got "${host ?? ""}" and "${stray}"`);
  }
  const settings = withChanges(DEFAULTS, changes);
  if ([host !== undefined, settings.loopback, settings.threads].filter(Boolean).length > 1) {
    throw new UsageError("give only one of a host, -l and --threads");
  }
  if (settings.json && settings.csv) throw new UsageError("give only one of --json and -v");
  return {
    ...settings,
    host,
    batchFiles: values("b"),
    params: withChanges(DEFAULT_PARAMS, changes),
    warnings: doubtsAbout(values),
  };
}

/** The defaults, with those of the changes that belong to them. */
function withChanges<T extends object>(defaults: T, changes: Partial<T>): T {
  const own = Object.entries(changes).filter(([key]) => key in defaults);
  return { ...defaults, ...Object.fromEntries(own) };
}

function readRelease(text: string): number {
  const release = parseRelease(text);
  if (release === undefined) throw new UsageError(`expected a version from ${KNOWN_RELEASES}`);
  return release;
}
