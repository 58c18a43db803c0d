// Each protocol, in one direction, between any two peers. The receiver checks every byte.
import { expect } from "vitest";
import { type AtomicOp, DEFERRED_AM_ID, PLAIN_AM_ID } from "./commands.js";
import type { End } from "./link.js";

export type Scenario = (from: End, to: End, sizes: readonly number[]) => Promise<void>;

export const STATUS = {
  UNREACHABLE: -6,
  MESSAGE_TRUNCATED: -9,
  REJECTED: -23,
  CONNECTION_RESET: -25,
  ENDPOINT_TIMEOUT: -80,
} as const;

let lastSeed = 0;
/** Two apart, since an active message's header takes the next one. */
export const newSeed = () => (lastSeed += 2);

/** Runs all at once, so that messages of different protocols are in flight together. */
async function forEach(
  sizes: readonly number[],
  action: (size: number, seed: number) => Promise<unknown>,
): Promise<void> {
  await Promise.all(sizes.map((size) => action(size, newSeed())));
}

const TAG = 0xfedc_ba98_7654_3210n;

/** All on one tag, so a message that is matched out of order has the wrong bytes. */
function postedTags(options: { sync?: boolean; pieces?: number }): Scenario {
  return (from, to, sizes) =>
    forEach(sizes, async (size, seed) => {
      const message = { tag: TAG, size, seed, pieces: options.pieces };
      const [received] = await Promise.all([
        to.peer.call("tagRecv", { ...message, size: size + 3 }),
        from.peer.call("tagSend", { ...message, ep: from.ep, sync: options.sync }),
      ]);
      expect(received).toEqual({ tag: TAG, length: size });
    });
}

const unexpectedTags: Scenario = (from, to, sizes) =>
  forEach(sizes, async (size, seed) => {
    const tag = (BigInt(seed) << 32n) | 0xabcdn;
    const receive = async () => {
      expect(await to.peer.call("tagProbe", { tag })).toEqual({ length: size });
      const masked = { tag: BigInt(seed) << 32n, mask: 0xffff_ffffn << 32n };
      const received = await to.peer.call("tagRecv", { ...masked, size, seed });
      expect(received).toEqual({ tag, length: size });
    };
    await Promise.all([from.peer.call("tagSend", { ep: from.ep, tag, size, seed }), receive()]);
  });

const syncWaitsForMatch: Scenario = async (from, to) => {
  const message = { tag: TAG, size: 100, seed: newSeed() };
  const sent = from.peer.call("tagSend", { ...message, ep: from.ep, sync: true });
  await to.peer.call("tagProbe", { tag: TAG });
  // An early acknowledgement would arrive before this message does.
  await exchange(to, from, 1n);
  expect(from.peer.pending).toEqual([expect.stringContaining("sync=1")]);
  await Promise.all([to.peer.call("tagRecv", message), sent]);
};

const truncatedTags: Scenario = async (from, to) => {
  for (const size of [100, 150_001, 1_200_003]) {
    for (const room of [0, size - 1]) {
      const message = { tag: TAG, size, seed: newSeed() };
      await Promise.all([
        expect(to.peer.call("tagRecv", { ...message, size: room })).rejects.toMatchObject({
          status: STATUS.MESSAGE_TRUNCATED,
        }),
        from.peer.call("tagSend", { ...message, ep: from.ep }),
      ]);
      await exchange(from, to);
    }
  }
};

interface AmOptions {
  id: number;
  headerSize?: number;
  reply?: boolean;
  protocol?: "eager" | "rendezvous";
  pieces?: number;
  drop?: boolean;
}

function activeMessages({ drop, ...options }: AmOptions): Scenario {
  const { id, headerSize = 0, reply, protocol } = options;
  return (from, to, sizes) =>
    forEach(sizes, async (size, seed) => {
      const [received] = await Promise.all([
        to.peer.call("amRecv", { id, seed, drop }),
        from.peer.call("amSend", { ...options, ep: from.ep, size, seed }),
      ]);
      expect(received).toMatchObject({ length: size, headerLength: headerSize });
      if (reply) expect(received.replyEp).toBe(to.ep);
      if (to.peer.kind === "native" && protocol && size > 0) {
        expect(received.rendezvous).toBe(Number(protocol === "rendezvous"));
      }
    });
}

/** Read in the opposite order of sizes, so that reads and writes end at different bytes. */
const stream: Scenario = async (from, to, sizes) => {
  const seed = newSeed();
  const spans = (lengths: readonly number[]) => {
    let end = 0;
    return lengths.map((size) => ({ size, seed, start: (end += size) - size }));
  };
  const nonEmpty = sizes.filter((size) => size > 0);
  // An empty stream frame aborts a native receiver, even a native sender's. ucxjs must send none.
  const writes = spans(from.peer.kind === "ucxjs" ? sizes : nonEmpty);
  const reads = spans(nonEmpty.toReversed());
  await Promise.all([
    ...writes.map((span) => from.peer.call("streamSend", { ...span, ep: from.ep })),
    ...reads.map(async (span) => {
      const { length } = await to.peer.call("streamRecv", { ...span, ep: to.ep });
      expect(length).toBe(span.size);
    }),
  ]);
};

export async function shareRegion(from: End, to: End, size: number) {
  const seed = newSeed();
  const { region, ...key } = await to.peer.call("map", { size, seed });
  const { remote } = await from.peer.call("attach", { ...key, ep: from.ep });
  return { region, remote, seed };
}

/** Spans with a gap between them, in which a write that strays would show. */
function layOut(sizes: readonly number[]) {
  const gap = 3;
  let end = gap;
  const spans = sizes.map((size) => ({ size, offset: (end += size + gap) - size - gap }));
  return { spans, gap, total: end };
}

const putThenFlush: Scenario = async (from, to, sizes) => {
  const { spans, gap, total } = layOut(sizes);
  const { region, remote, seed: original } = await shareRegion(from, to, total);
  const seed = newSeed();
  await Promise.all(spans.map((span) => from.peer.call("put", { ...span, remote, seed })));
  await from.peer.call("flush", { ep: from.ep });
  await Promise.all(
    spans.flatMap(({ offset, size }) => [
      to.peer.call("check", { region, offset, size, seed }),
      to.peer.call("check", { region, offset: offset + size, size: gap, seed: original }),
    ]),
  );
};

const get: Scenario = async (from, to, sizes) => {
  const { spans, total } = layOut(sizes);
  const { remote, seed } = await shareRegion(from, to, total);
  const results = await Promise.all(
    spans.map((span) => from.peer.call("get", { ...span, remote, seed })),
  );
  expect(results.map(({ length }) => length)).toEqual(sizes);
};

const fencedPuts: Scenario = async (from, to) => {
  const size = 300_000;
  const { region, remote } = await shareRegion(from, to, size);
  const first = { offset: 0, size, seed: newSeed() };
  const second = { offset: size - 8, size: 8, seed: newSeed() };
  await Promise.all([
    from.peer.call("put", { ...first, remote }),
    from.peer.call("fence", { ep: from.ep }),
    from.peer.call("put", { ...second, remote }),
  ]);
  await from.peer.call("flushWorker", {});
  await to.peer.call("check", { ...first, region, size: second.offset });
  await to.peer.call("check", { ...second, region });
};

const ATOMIC_MODEL: Record<AtomicOp, (old: bigint, value: bigint, compare?: bigint) => bigint> = {
  add: (old, value) => old + value,
  and: (old, value) => old & value,
  or: (old, value) => old | value,
  xor: (old, value) => old ^ value,
  swap: (_, value) => value,
  cswap: (old, value, compare) => (old === compare ? value : old),
};

export const atomics: Scenario = async (from, to) => {
  const { region, remote, seed } = await shareRegion(from, to, 24);
  const offset = 8;
  for (const bits of [32, 64] as const) {
    const read = async () => (await to.peer.call("read", { region, offset, bits })).value;
    let current = await read();
    let value = 0n;
    const apply = async (op: AtomicOp, fetch: boolean, compare?: bigint) => {
      value = BigInt.asUintN(bits, value * 5n + 0xf1e2_d3c4_b5a6_9788n);
      const args = { remote, offset, bits, op, value, compare, fetch };
      const old = (await from.peer.call("atomic", args)).value;
      if (fetch) expect(old, `${op}${bits} fetches`).toBe(current);
      else await from.peer.call("flush", { ep: from.ep });
      current = BigInt.asUintN(bits, ATOMIC_MODEL[op](current, value, compare));
      expect(await read(), `${op}${bits} stores`).toBe(current);
    };

    for (const op of ["add", "and", "or", "xor"] as const) {
      await apply(op, true);
      await apply(op, false);
    }
    await apply("swap", true);
    await apply("cswap", true, current);
    await apply("cswap", true, current ^ (1n << BigInt(bits - 1)));
    const after = offset + bits / 8;
    await to.peer.call("check", { region, seed, offset: 0, size: offset });
    await to.peer.call("check", { region, seed, offset: after, size: 24 - after });
  }
};

/** One tag message, to show that a connection works. */
export async function exchange(from: End, to: End, tag = TAG, size = 1000): Promise<void> {
  const message = { tag, size, seed: newSeed() };
  const [received] = await Promise.all([
    to.peer.call("tagRecv", message),
    from.peer.call("tagSend", { ...message, ep: from.ep }),
  ]);
  expect(received).toEqual({ tag, length: size });
}

/** All but atomics, which native cannot always start. */
export const SCENARIOS = {
  "tag, posted first": postedTags({}),
  "tag, unexpected and masked": unexpectedTags,
  "tag, gathered and scattered": postedTags({ pieces: 3 }),
  "tag, synchronous": postedTags({ sync: true }),
  "tag, synchronous and unmatched": syncWaitsForMatch,
  "tag, truncated": truncatedTags,
  "am, bare": activeMessages({ id: PLAIN_AM_ID }),
  "am, with header and reply": activeMessages({ id: PLAIN_AM_ID, headerSize: 7, reply: true }),
  "am, eager and gathered": activeMessages({
    id: DEFERRED_AM_ID,
    headerSize: 2000,
    protocol: "eager",
    pieces: 3,
  }),
  "am, rendezvous": activeMessages({
    id: DEFERRED_AM_ID,
    headerSize: 100,
    reply: true,
    protocol: "rendezvous",
  }),
  "am, dropped": activeMessages({ id: DEFERRED_AM_ID, protocol: "rendezvous", drop: true }),
  stream,
  "put and flush": putThenFlush,
  get,
  "put, fence, put": fencedPuts,
} satisfies Record<string, Scenario>;
