// Native UCX checks no remote address. A ucxjs target must, and a ucxjs initiator spares it bad ones.
import { expect, test } from "vitest";
import { fromBlob, toBlob } from "../peer/commands.js";
import { connectToPeer, localWorker } from "../peer/local.js";
import { pattern } from "../peer/pattern.js";
import type { Peer } from "../peer/peer.js";
import { startNativePeer } from "../peer/start.js";
import { describeEachUcx } from "../support/describe-ucx.js";

const SIZE = 64;
const span = { offset: 0, size: 8, seed: 2 };
const add = { offset: 0, bits: 64, op: "add", value: 1n, fetch: true } as const;

const ACCESSES = {
  put: (native: Peer, remote: number) => native.call("put", { ...span, remote }),
  get: (native: Peer, remote: number) => native.call("get", { ...span, remote }),
  atomic: (native: Peer, remote: number) => native.call("atomic", { ...add, remote }),
};

describeEachUcx("a bad remote access", (ucx) => {
  test.for(["put", "get", "atomic"] as const)(
    "a native %s ends that connection and changes nothing",
    async (access) => {
      const worker = await localWorker();
      const native = startNativePeer(ucx);
      const memory = pattern(1, 3 * SIZE);
      const map = (index: number, readOnly = false) =>
        worker.mapMemory(memory.subarray(index * SIZE, (index + 1) * SIZE), { readOnly });
      const [open, unmapped, readOnly] = [map(0), map(1), map(2, true)];
      await unmapped.unmap();
      const badAddresses = [
        0n,
        open.address + BigInt(SIZE),
        unmapped.address,
        ...(access === "get" ? [] : [readOnly.address]),
        // Some native builds refuse an unaligned atomic themselves, so it would never arrive.
        ...(access === "atomic" ? [] : [open.address + BigInt(SIZE - span.size + 1)]),
      ];

      for (const address of badAddresses) {
        // The only mode in which every release can start an atomic.
        const errorMode = access === "atomic" ? "none" : "peer";
        const { endpoint, ep } = await connectToPeer(worker, native, errorMode);
        const key = { address, size: SIZE, rkey: toBlob(open.rkey) };
        const { remote } = await native.call("attach", { ...key, ep });
        const outcome = ACCESSES[access](native, remote)
          .then(() => native.call("flush", { ep }))
          .catch((error: unknown) => error);

        expect((await endpoint.closed).error).toMatchObject({ name: "UcxError" });
        expect((await native.call("closed", { ep })).reason).toBeLessThan(0);
        // In error mode none, native leaves the requests of a lost endpoint pending.
        if (errorMode === "peer")
          expect(await outcome).toMatchObject({ status: expect.any(Number) });
      }
      expect(memory).toEqual(pattern(1, 3 * SIZE));
      await native.finish();
    },
  );

  test("outside a native region is refused before it is sent", async () => {
    const native = startNativePeer(ucx);
    const { endpoint } = await connectToPeer(await localWorker(), native);
    // The native region is longer than ucxjs is told, so a stray write would show.
    const { region, address, rkey } = await native.call("map", { size: 2 * SIZE, seed: 1 });
    const remote = endpoint.remoteMemory({ address, length: SIZE, rkey: fromBlob(rkey) });

    await expect(remote.put(SIZE - 7, new Uint8Array(8))).rejects.toThrow();
    await expect(remote.get(SIZE, 1)).rejects.toThrow();
    await expect(remote.atomic64("add", SIZE, 1n)).rejects.toThrow();
    await endpoint.flush();
    await native.call("check", { region, offset: 0, size: 2 * SIZE, seed: 1 });
    expect(await remote.get(0, SIZE)).toEqual(pattern(1, SIZE));
  });
});
