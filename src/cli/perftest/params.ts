import { UcxError } from "../../index.js";
import { isAtomic, type Test, usesRemoteMemory } from "./tests.js";

export type Datatype = "contig" | "iov";
export type WaitMode = "default" | "poll" | "sleep";

/** In the order of their numbers. */
export const THREAD_MODES = ["single", "serialized", "multi"] as const;

/** What a client chooses and tells the server. */
export interface Params {
  /** Undefined where batch files name the tests. */
  readonly test: Test | undefined;
  /** The pieces of one message. */
  readonly sizes: readonly number[];
  /** The distance from the start of one piece to the next; 0 packs them. */
  readonly stride: number;
  readonly sendDatatype: Datatype;
  readonly receiveDatatype: Datatype;
  /** Infinity runs until interrupted. */
  readonly iterations: number;
  readonly warmupIterations: number;
  /** 0 leaves it to the test. */
  readonly window: number;
  readonly amHeaderSize: number;
  readonly percentile: number;
  readonly waitMode: WaitMode;
  readonly wildcardTag: boolean;
  readonly probeFirst: boolean;
  /** Streams are read as they come, where they otherwise fill the receive buffer. */
  readonly streamInPlace: boolean;
  readonly copyAmData: boolean;
  readonly peerErrorMode: boolean;
  // These change nothing in ucxjs, and are passed on to a native server.
  readonly threadMode: (typeof THREAD_MODES)[number];
  readonly wakeup: boolean;
  readonly preregister: boolean;
  readonly mapNonBlocking: boolean;
}

/** Parameters that can be run. */
export interface TestParams extends Params {
  readonly test: Test;
}

export const DEFAULT_PARAMS: Params = {
  test: undefined,
  sizes: [8],
  stride: 0,
  sendDatatype: "contig",
  receiveDatatype: "contig",
  iterations: 1_000_000,
  warmupIterations: 10_000,
  window: 0,
  amHeaderSize: 0,
  percentile: 50,
  waitMode: "default",
  wildcardTag: false,
  probeFirst: false,
  streamInPlace: false,
  copyAmData: false,
  peerErrorMode: false,
  threadMode: "single",
  wakeup: false,
  preregister: false,
  mapNonBlocking: false,
};

export const MAX_PIECES = 4096;
export const MAX_BUFFER_BYTES = 2 ** 31;
export const MAX_WINDOW = 65_536;
/** The least that any native release takes over tcp. */
export const MAX_AM_HEADER_BYTES = 8140;

export function messageSize({ sizes }: Params): number {
  return sizes.reduce((sum, size) => sum + size, 0);
}

export function bufferSize(params: Params): number {
  return Math.max(messageSize(params), params.stride * params.sizes.length);
}

export function invalid(message: string): UcxError {
  return new UcxError("UCS_ERR_INVALID_PARAM", message);
}

/** Bounds everything that decides an allocation. */
export function checkLimits(params: Params): void {
  const limits = [
    ["bytes in a message", bufferSize(params), MAX_BUFFER_BYTES],
    ["unfinished operations (-O)", params.window, MAX_WINDOW],
    ["bytes in an active message header (-H)", params.amHeaderSize, MAX_AM_HEADER_BYTES],
  ] as const;
  for (const [what, asked, limit] of limits) {
    if (asked > limit) throw invalid(`${asked} ${what} are more than the limit of ${limit}`);
  }
}

/** Why the sizes do not suit the test, if that is so. Native refuses the same ones. */
export function misfitOf(test: Test, params: Params): string | undefined {
  const { sizes, stride } = params;
  const size = messageSize(params);
  if (isAtomic(test.operation) && size !== 4 && size !== 8)
    return `${test.name} takes -s 4 or -s 8`;
  if (size === 0 && usesRemoteMemory(test.operation)) return needsBytes(test);
  if (stride > 0 && sizes.some((piece) => piece > stride))
    return `the stride (-i ${stride}) is smaller than a piece of the message`;
  return undefined;
}

function needsBytes({ name }: Test): string {
  return `${name} needs a size of at least 1`;
}

/** Checks that the parameters suit their test, and fills in the test's defaults. */
export function toTestParams(params: Params): TestParams {
  const { test, sendDatatype, receiveDatatype } = params;
  if (!test) throw invalid("no test is named; choose one with -t");
  checkLimits(params);

  const misfit = misfitOf(test, params);
  if (misfit !== undefined) throw invalid(misfit);
  if (messageSize(params) === 0 && test.operation === "stream") throw invalid(needsBytes(test));
  if (usesRemoteMemory(test.operation) && (sendDatatype === "iov" || receiveDatatype === "iov")) {
    throw invalid(`-D iov is for tag, stream and active message tests, not ${test.name}`);
  }
  return { ...params, test, window: params.window || test.window };
}
