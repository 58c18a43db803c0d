// The flags that describe a test, on the command line and in batch files alike.
import { NotSupported, UsageError } from "../command.js";
import { type Flag, readChoice, readDecimal, readInteger, readSize } from "../flags.js";
import { MAX_PIECES, type Params, THREAD_MODES } from "./params.js";
import { type Test, TESTS, UCT_TEST_NAMES } from "./tests.js";

const GPU_ONLY = "ucxjs works on host memory only, without accelerators";

/** A flag of native's that ucxjs cannot honour. It says so, and never runs some other test. */
export function refused(name: string, reason: string, value?: "value"): Flag<unknown> {
  return { name, value, read: () => refuse(reason) };
}

export function refuse(reason: string): never {
  throw new NotSupported(`not supported: ${reason}`);
}

/** A flag of native's that changes nothing in a UCP test. */
function ignored(name: string, value?: "value"): Flag<unknown> {
  return { name, value, read: () => ({}) };
}

/** From 1.23 a mode may be joined to -e, where it would otherwise be read as more flags. */
export function separateErrorModes(args: readonly string[]): string[] {
  return args.map((arg) => arg.replace(/^-e(peer|none|failover)$/, "--error-mode=$1"));
}

// prettier-ignore
export const TEST_FLAGS: readonly Flag<Params>[] = [
  { name: "t", value: "TEST", help: "the test to run",
    read: (text) => ({ test: readTest(text) }) },
  { name: "s", value: "SIZES", help: "one message's size, such as 4k (8); in pieces: 16,48,8192 or SIZE:COUNT",
    read: (text) => ({ sizes: readSizes(text) }) },
  { name: "n", value: "COUNT", help: "iterations (1000000); 0 runs until interrupted",
    read: (text) => ({ iterations: readInteger(text) || Infinity }) },
  { name: "w", value: "COUNT", help: "most warm-up iterations (10000)",
    read: (text) => ({ warmupIterations: readInteger(text) }) },
  { name: "O", value: "COUNT", help: "most unfinished operations (1 or 32, by test)",
    read: (text) => ({ window: readInteger(text) }) },
  { name: "D", value: "SEND[,RECV]", help: "contig, or iov to gather and scatter the pieces (contig)",
    read: readDatatypes },
  { name: "i", value: "BYTES", help: "distance between the starts of the pieces (packed)",
    read: (text) => ({ stride: readSize(text) }) },
  { name: "C", help: "tag tests: receive with a wildcard",
    read: () => ({ wildcardTag: true }) },
  { name: "U", help: "tag tests: probe first, so that every message is unexpected",
    read: () => ({ probeFirst: true }) },
  { name: "r", value: "MODE", help: "stream tests: recv fills a buffer, recv_data takes what came (recv)",
    read: (text) => ({ streamInPlace: readChoice(text, ["recv", "recv_data"]) === "recv_data" }) },
  { name: "H", value: "BYTES", help: "active message tests: header size, on top of -s (0)",
    read: (text) => ({ amHeaderSize: readSize(text) }) },
  { name: "y", help: "active message tests: copy even small messages to the receive buffer",
    read: () => ({ copyAmData: true }) },
  { name: "E", value: "MODE", help: "how to wait: poll or sleep (poll briefly, then sleep)",
    read: (text) => ({ waitMode: readChoice(text, ["poll", "sleep"]) }) },
  { name: "e", help: "use endpoints in peer error mode",
    read: () => ({ peerErrorMode: true }) },
  { name: "R", value: "RANK", help: "the percentile to report (50.0)",
    read: (text) => ({ percentile: readDecimal(text, 100) }) },

  { name: "m", value: "value",
    read: (text) => (/^host(,host)?$/.test(text) ? {} : refuse(GPU_ONLY)) },
  { name: "T", value: "value",
    read: (text) => (readInteger(text) === 1 ? {} : refuse("each side runs on one thread")) },
  { name: "error-mode", value: "value",
    read: readErrorMode },
  { name: "M", value: "value",
    read: (text) => ({ threadMode: readChoice(text, THREAD_MODES) }) },
  { name: "I", read: () => ({ wakeup: true }) },
  { name: "z", read: () => ({ preregister: true }) },
  { name: "B", read: () => ({ mapNonBlocking: true }) },
  ...["d", "x", "W", "A"].map((name) => ignored(name, "value")),
  ignored("q"),
  ...["a", "L", "F", "Y"].map((name) => refused(name, GPU_ONLY, "value")),
  refused("o", "a worker always serves its peers"),
  refused("V", "the data is not validated"),
];

const VARIABLES_FOR_FLAGS = { d: "UCX_NET_DEVICES", x: "UCX_TLS" };
const THOUSANDS = /^[1-9]\d{0,2}(,\d{3})+$/;

/** Warnings of flags that are read as native reads them, which may not be what was meant. */
export function doubtsAbout(values: (name: string) => string[]): string[] {
  const unused = Object.entries(VARIABLES_FOR_FLAGS).filter(([flag]) => values(flag).length > 0);
  const gathers = values("D").some((text) => text.includes("iov"));
  const lists = values("s").filter((text) => !gathers && text.includes(","));
  return [
    ...unused.map(([flag, variable]) => `-${flag} is ignored in UCP tests; set ${variable}`),
    ...lists.map(
      (text) => `-s ${text}: ${THOUSANDS.test(text) ? aboutCommas(text) : aboutSum(text)}`,
    ),
  ];
}

/** A native peer reads a batch file for itself, and stops at the first letter of a size. */
export function doubtsAboutUnits(values: (name: string) => string[]): string[] {
  const withUnits = ["s", "i", "H"].flatMap(values).filter((text) => /[kmg]/i.test(text));
  return withUnits.map(
    (text) => `a native peer ignores the unit of ${text}; for one, write digits only`,
  );
}

function aboutSum(sizes: string): string {
  const sum = readSizes(sizes).reduce((total, size) => total + size);
  return `these are the pieces of one message of ${sum} bytes; for a row for each size, use -b or ucxjs bench`;
}

function aboutCommas(sizes: string): string {
  return `a comma separates the pieces of a message; for one size, write ${sizes.replaceAll(",", "")}`;
}

function readTest(name: string): Test {
  const test = TESTS.find((candidate) => candidate.name === name);
  if (test) return test;
  if (UCT_TEST_NAMES.includes(name)) refuse("this is a UCT test, and ucxjs runs the UCP tests");
  throw new UsageError(`no such test; choose from ${TESTS.map((known) => known.name).join(", ")}`);
}

function readErrorMode(text: string): Partial<Params> {
  if (text === "failover") refuse("an endpoint has one lane, and none to fail over to");
  return { peerErrorMode: readChoice(text, ["peer", "none"]) === "peer" };
}

function readSizes(text: string): number[] {
  if (THOUSANDS.test(text) && text.includes(",0")) throw new UsageError(aboutCommas(text));
  const [, size, count] = /^(.*):(.*)$/.exec(text) ?? [];
  const sizes =
    size === undefined || count === undefined
      ? text.split(",").map((piece) => readSize(piece))
      : new Array<number>(readInteger(count, MAX_PIECES)).fill(readSize(size));
  if (sizes.length === 0 || sizes.length > MAX_PIECES) {
    throw new UsageError(`expected 1 to ${MAX_PIECES} pieces`);
  }
  return sizes;
}

/** As in native, a single name leaves the receiver's datatype as it was, and a UCT layout both. */
function readDatatypes(text: string): Partial<Params> {
  if (["short", "shortiov", "bcopy", "zcopy"].includes(text)) return {};
  const [send = "", ...receive] = text.split(",");
  const datatypes = ["contig", "iov"] as const;
  return {
    sendDatatype: readChoice(send, datatypes),
    ...(receive.length > 0 && { receiveDatatype: readChoice(receive.join(), datatypes) }),
  };
}
