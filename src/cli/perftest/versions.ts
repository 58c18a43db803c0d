// Everything in which the releases of ucx_perftest differ. A release is its minor version: 18.
import { type Operation, type Test, TESTS } from "./tests.js";

export const OLDEST_RELEASE = 12;
export const NEWEST_RELEASE = 23;
export const KNOWN_RELEASES = `1.${OLDEST_RELEASE} to 1.${NEWEST_RELEASE}`;
/** What a client takes a server to be when nothing tells: the newest that UCX has published. */
export const DEFAULT_RELEASE = 22;

/** Native sends its parameter struct as it lies in memory. These are offsets on 64-bit Linux. */
export interface Layout {
  readonly releases: readonly [first: number, last: number];
  readonly size: number;
  /** The send and receive accelerators, and the memory type that stands for none. */
  readonly accelerators?: { readonly at: number; readonly none: number };
  /** Where each run of fields begins; request.ts knows what follows. */
  readonly flags: number;
  readonly pieceCount: number;
  readonly warmupTime?: number;
  readonly iterations: number;
  readonly names: number;
  readonly datatypes: number;
  readonly amHeaderSize: number;
  /** Counts only where `statesErrorMode`. Before that it is a flag of the offload daemon. */
  readonly errorMode?: number;
  readonly testId: number;
}

// prettier-ignore
const NEWEST_LAYOUT: Layout =
  { releases: [21, 23], size: 584, flags: 56, pieceCount: 72, warmupTime: 112, iterations: 120, names: 216, datatypes: 296, amHeaderSize: 304, errorMode: 312, testId: 576, accelerators: { at: 36, none: 10 } };

// prettier-ignore
export const LAYOUTS: readonly Layout[] = [
  { releases: [12, 12], size: 256, flags: 36, pieceCount: 48,                  iterations: 88,  names: 144, datatypes: 228, amHeaderSize: 240, testId: 248 },
  { releases: [13, 16], size: 264, flags: 36, pieceCount: 48, warmupTime: 88,  iterations: 96,  names: 152, datatypes: 236, amHeaderSize: 248, testId: 256 },
  { releases: [17, 19], size: 528, flags: 36, pieceCount: 48, warmupTime: 88,  iterations: 96,  names: 160, datatypes: 240, amHeaderSize: 248, testId: 520 },
  { releases: [20, 20], size: 560, flags: 56, pieceCount: 72, warmupTime: 112, iterations: 120, names: 192, datatypes: 272, amHeaderSize: 280, testId: 552, accelerators: { at: 36, none: 9 } },
  NEWEST_LAYOUT,
];

export function layoutOf(release: number): Layout {
  return LAYOUTS.find(({ releases: [, last] }) => release <= last) ?? NEWEST_LAYOUT;
}

/** A worker address gives the release only modulo 16, and only from 1.16. The layout does the rest. */
export function releaseAmong(
  layout: Layout,
  addressRelease: number | undefined,
): number | undefined {
  const [first, last] = layout.releases;
  for (let release = first; release <= last; release++) {
    if (release % 16 === addressRelease) return release;
  }
  return undefined;
}

/** From 1.23 the flag of -e is not enough: the request also says which error mode. */
export function statesErrorMode(release: number): boolean {
  return release >= 23;
}

const COMMAND_IDS: Readonly<Record<Operation, number>> = {
  am: 0,
  put: 1,
  get: 2,
  add: 3,
  fadd: 4,
  swap: 5,
  cswap: 6,
  tag: 7,
  tagSync: 8,
  stream: 9,
};

/** 1.20 alone has its GPU variants of put in the middle of both numberings. */
const GPU_PUTS_OF_1_20 = { commands: 3, tests: 6 };

function followsPut({ operation }: Test): boolean {
  return COMMAND_IDS[operation] > COMMAND_IDS.put;
}

export function commandId(test: Test, release: number): number {
  const shift = release === 20 && followsPut(test) ? GPU_PUTS_OF_1_20.commands : 0;
  return COMMAND_IDS[test.operation] + shift;
}

export function testId(test: Test, release: number): number {
  const uctTests = release >= 18 ? 11 : 10;
  const index = TESTS.indexOf(test);
  const lastPut = TESTS.findLastIndex(({ operation }) => operation === "put");
  return uctTests + index + (release === 20 && index > lastPut ? GPU_PUTS_OF_1_20.tests : 0);
}

/** How a release conducts a test. */
export interface Dialect {
  /** The warm-up is a series of doubling runs, where it used to be a single one. */
  readonly warmsUpInRounds: boolean;
  /** The server of a one-way test answers the last message of each run. */
  readonly acknowledgesRuns: boolean;
  /** The server of ucp_get waits for a put that ends the run. */
  readonly marksEndOfGets: boolean;
}

export function dialectOf(release: number): Dialect {
  return {
    warmsUpInRounds: release >= 13,
    acknowledgesRuns: release >= 19,
    marksEndOfGets: release >= 22,
  };
}

/** The release in "1.18" or "1.18.1", if it is one that ucxjs speaks. */
export function parseRelease(text: string): number | undefined {
  const release = Number(/^v?1\.(\d+)(\.\d+)?$/.exec(text)?.[1]);
  return release >= OLDEST_RELEASE && release <= NEWEST_RELEASE ? release : undefined;
}
