// The first message of a client: native's parameter struct, then the list of sizes.
import { UcxError } from "../../index.js";
import { checkLimits, MAX_PIECES, type Params, THREAD_MODES, type WaitMode } from "./params.js";
import { RECORD_BLOB_HEAD_BYTES, startsRecordBlob } from "./record.js";
import { type Test, TESTS } from "./tests.js";
import {
  commandId,
  type Layout,
  layoutOf,
  KNOWN_RELEASES,
  LAYOUTS,
  parseRelease,
  statesErrorMode,
  testId,
} from "./versions.js";

export interface TestRequest {
  readonly params: Params;
  readonly layout: Layout;
  /** The release that a ucxjs client speaks. Native does not say. */
  readonly declaredRelease: number | undefined;
  /** How many bytes it took. */
  readonly length: number;
}

/** The bytes are some other protocol's, where any other refusal is of a true client. */
export class NotARequest extends UcxError {}

// Offsets from the start of the struct, the same in every release.
const API = 0;
const COMMAND = 4;
const TEST_TYPE = 8;
const THREAD_MODE = 12;
const THREAD_COUNT = 16;
const ASYNC_MODE = 20;
const WAIT_MODE = 24;
const SEND_MEMORY_TYPE = 28;
const RECEIVE_MEMORY_TYPE = 32;
const COMMON_BYTES = 36;

// From Layout.pieceCount.
const STRIDE = 8;
const ALIGNMENT = 16;
const WINDOW = 24;
const WARMUP_ITERATIONS = 32;

// From Layout.iterations.
const REPORT_INTERVAL = 16;
const PERCENTILE = 24;

// From Layout.names. Only UCT tests read the last, so a ucxjs client names its release there.
const TRANSPORT_NAME = 32;
const DOMAIN_NAME = 42;
const DOMAIN_NAME_BYTES = 16;

const API_UCT = 0;
const API_UCP = 1;
/** What a client sends that leaves the choice of tests to batch files. */
const API_UNSET = 2;
const TYPE_PING_PONG = 0;
const TYPE_ONE_WAY = 2;
const DATATYPE_IOV = 1;
const WAIT_MODES: Readonly<Record<WaitMode, number>> = { poll: 0, sleep: 1, default: 3 };
const ERROR_MODE_PEER = 1;
const ERROR_MODE_FAILOVER = 2;
/** No enumeration among the common fields has more values. */
const MAX_ENUM = 32;
const NO_NAME = "<none>";

const FLAG_VALIDATE = 0x2;
const FLAG_VERBOSE = 0x80;
const FLAG_BITS = [
  ["mapNonBlocking", 0x8],
  ["wildcardTag", 0x10],
  ["probeFirst", 0x20],
  ["streamInPlace", 0x100],
  ["wakeup", 0x400],
  ["peerErrorMode", 0x800],
  ["preregister", 0x2000],
  ["copyAmData", 0x4000],
] as const;
type FlagName = (typeof FLAG_BITS)[number][0];

export function encodeRequest(params: Params, release: number): Buffer {
  const layout = layoutOf(release);
  const { test, sizes, iterations } = params;
  const bytes = Buffer.alloc(layout.size + 8 * sizes.length);
  const u32 = (at: number, value: number): number => bytes.writeUInt32LE(value, at);
  const u64 = (at: number, value: number): number => bytes.writeBigUInt64LE(BigInt(value), at);

  u32(API, test ? API_UCP : API_UNSET);
  if (test) {
    u32(COMMAND, commandId(test, release));
    u32(TEST_TYPE, testType(test));
  }
  bytes.writeInt32LE(test ? testId(test, release) : -1, layout.testId);
  u32(THREAD_MODE, THREAD_MODES.indexOf(params.threadMode));
  u32(WAIT_MODE, WAIT_MODES[params.waitMode]);
  u32(
    layout.flags,
    FLAG_BITS.reduce((bits, [name, bit]) => (params[name] ? bits | bit : bits), FLAG_VERBOSE),
  );
  u64(layout.pieceCount, sizes.length);
  u64(layout.pieceCount + STRIDE, params.stride);
  u32(layout.pieceCount + WINDOW, params.window);
  u64(layout.pieceCount + WARMUP_ITERATIONS, params.warmupIterations);
  u64(layout.iterations, iterations === Infinity ? 0 : iterations);
  bytes.writeDoubleLE(params.percentile, layout.iterations + PERCENTILE);
  u32(layout.datatypes, params.sendDatatype === "iov" ? DATATYPE_IOV : 0);
  u32(layout.datatypes + 4, params.receiveDatatype === "iov" ? DATATYPE_IOV : 0);
  u64(layout.amHeaderSize, params.amHeaderSize);
  if (params.peerErrorMode && layout.errorMode !== undefined && statesErrorMode(release))
    u32(layout.errorMode, ERROR_MODE_PEER);
  bytes.write(`ucxjs 1.${release}`, layout.names + DOMAIN_NAME, "latin1");
  sizes.forEach((size, index) => u64(layout.size + 8 * index, size));
  writeNativeDefaults(bytes, layout);
  return bytes;
}

/** A native server takes every setting from the struct, also those that mean nothing here. */
function writeNativeDefaults(bytes: Buffer, layout: Layout): void {
  bytes.writeUInt32LE(1, THREAD_COUNT);
  bytes.writeUInt32LE(1, ASYNC_MODE);
  bytes.writeUInt32LE(4096, layout.pieceCount + ALIGNMENT);
  bytes.writeDoubleLE(1, layout.iterations + REPORT_INTERVAL);
  if (layout.warmupTime !== undefined) bytes.writeDoubleLE(0.1, layout.warmupTime);
  bytes.write(NO_NAME, layout.names, "latin1");
  bytes.write(NO_NAME, layout.names + TRANSPORT_NAME, "latin1");
  if (layout.accelerators) {
    const { at, none } = layout.accelerators;
    [none, -1, none, -1].forEach((value, index) => bytes.writeInt32LE(value, at + 4 * index));
  }
}

/**
 * Reads the request from the start of what a client has sent, or gives undefined if it takes more
 * to tell. The struct has no version or length, so its layout is the one after which the client's
 * next message is well formed. Pure, and throws nothing but a UcxError.
 */
export function decodeRequest(received: Uint8Array): TestRequest | undefined {
  const bytes = Buffer.from(received.buffer, received.byteOffset, received.length);
  if (bytes.length < COMMON_BYTES) return undefined;
  checkCommonFields(bytes);

  let undecided = false;
  for (const layout of LAYOUTS) {
    const fit = tryLayout(bytes, layout);
    if (fit === "fits") return readRequest(bytes, layout);
    undecided ||= fit === "undecided";
  }
  if (undecided) return undefined;
  throw notARequest();
}

function checkCommonFields(bytes: Buffer): void {
  const api = bytes.readUInt32LE(API);
  const enums = [TEST_TYPE, THREAD_MODE, ASYNC_MODE, WAIT_MODE].map((at) => bytes.readUInt32LE(at));
  if (api > API_UNSET || bytes.readUInt32LE(THREAD_COUNT) === 0 || Math.max(...enums) > MAX_ENUM)
    throw notARequest();
  if (api === API_UCT) throw unsupported("a UCT test");
  if (bytes.readUInt32LE(THREAD_COUNT) > 1) throw unsupported("several threads (-T)");
  if (bytes.readUInt32LE(SEND_MEMORY_TYPE) !== 0 || bytes.readUInt32LE(RECEIVE_MEMORY_TYPE) !== 0) {
    throw unsupported("memory other than the host's (-m)");
  }
}

function tryLayout(bytes: Buffer, layout: Layout): "fits" | "differs" | "undecided" {
  if (bytes.length < layout.size) return "undecided";
  const pieceCount = readU64(bytes, layout.pieceCount);
  if (pieceCount < 1 || pieceCount > MAX_PIECES) return "differs";
  const next = bytes.subarray(layout.size + 8 * pieceCount);
  if (next.length < RECORD_BLOB_HEAD_BYTES) return "undecided";
  return startsRecordBlob(next) ? "fits" : "differs";
}

function readRequest(bytes: Buffer, layout: Layout): TestRequest {
  const { accelerators } = layout;
  if (accelerators && bytes.readUInt32LE(accelerators.at) < accelerators.none) {
    throw unsupported("an accelerator (-a)");
  }
  const flags = bytes.readUInt32LE(layout.flags);
  if (flags & FLAG_VALIDATE) throw unsupported("validation of the data (-V)");
  if (
    layout.errorMode !== undefined &&
    bytes.readUInt32LE(layout.errorMode) === ERROR_MODE_FAILOVER
  )
    throw unsupported("the failover error mode (-efailover)");
  const flagEntries = FLAG_BITS.map(([name, bit]) => [name, (flags & bit) !== 0]);
  const waitMode = bytes.readUInt32LE(WAIT_MODE);
  const params: Params = {
    ...(Object.fromEntries(flagEntries) as Record<FlagName, boolean>),
    test: readTest(bytes, layout),
    sizes: Array.from({ length: readU64(bytes, layout.pieceCount) }, (_, index) =>
      readU64(bytes, layout.size + 8 * index),
    ),
    stride: readU64(bytes, layout.pieceCount + STRIDE),
    sendDatatype: bytes.readUInt32LE(layout.datatypes) === DATATYPE_IOV ? "iov" : "contig",
    receiveDatatype: bytes.readUInt32LE(layout.datatypes + 4) === DATATYPE_IOV ? "iov" : "contig",
    iterations: readU64(bytes, layout.iterations) || Infinity,
    warmupIterations: readU64(bytes, layout.pieceCount + WARMUP_ITERATIONS),
    window: bytes.readUInt32LE(layout.pieceCount + WINDOW),
    amHeaderSize: readU64(bytes, layout.amHeaderSize),
    percentile: bytes.readDoubleLE(layout.iterations + PERCENTILE),
    threadMode: THREAD_MODES[bytes.readUInt32LE(THREAD_MODE)] ?? "single",
    waitMode:
      (["poll", "sleep"] as const).find((mode) => WAIT_MODES[mode] === waitMode) ?? "default",
  };
  checkLimits(params);
  const length = layout.size + 8 * params.sizes.length;
  return { params, layout, declaredRelease: readDeclaredRelease(bytes, layout), length };
}

function readTest(bytes: Buffer, layout: Layout): Test | undefined {
  if (bytes.readUInt32LE(API) === API_UNSET) return undefined;
  const command = bytes.readUInt32LE(COMMAND);
  const type = bytes.readUInt32LE(TEST_TYPE);
  const [release] = layout.releases;
  const test = TESTS.find(
    (test) => commandId(test, release) === command && testType(test) === type,
  );
  if (!test) throw unsupported(`a test with command ${command} and type ${type}`);
  return test;
}

function readDeclaredRelease(bytes: Buffer, layout: Layout): number | undefined {
  const at = layout.names + DOMAIN_NAME;
  const name = bytes.toString("latin1", at, at + DOMAIN_NAME_BYTES);
  return parseRelease(/^ucxjs ([\d.]+)/.exec(name)?.[1] ?? "");
}

function testType({ pingPong }: Test): number {
  return pingPong ? TYPE_PING_PONG : TYPE_ONE_WAY;
}

/** Inexact above 2^53, where every value is either refused or as good as endless. */
function readU64(bytes: Buffer, at: number): number {
  return Number(bytes.readBigUInt64LE(at));
}

function notARequest(): UcxError {
  const message = `what the client sent is not a test request of ucx_perftest ${KNOWN_RELEASES}`;
  return new NotARequest("UCS_ERR_INVALID_PARAM", message);
}

function unsupported(what: string): UcxError {
  return new UcxError(
    "UCS_ERR_UNSUPPORTED",
    `the client asks for ${what}, which ucxjs does not support`,
  );
}
