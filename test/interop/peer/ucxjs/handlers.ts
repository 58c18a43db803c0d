// The peer's commands, on the public API.
import { setTimeout as sleep } from "node:timers/promises";
import type { Endpoint, Listener, RemoteMemory, Worker } from "../../../../src/index.js";
import { type Args, type Commands, fromBlob, type Result, toBlob } from "../commands.js";
import { checkPattern, pattern } from "../pattern.js";
import { openInboxes } from "./inboxes.js";

type Outcome<Name extends keyof Commands> = Result<Name> | void;
type Handlers = {
  [Name in keyof Commands]: (args: Args<Name>) => Outcome<Name> | Promise<Outcome<Name>>;
};

function cut(bytes: Uint8Array, pieces: number | undefined): Uint8Array | Uint8Array[] {
  if (!pieces) return bytes;
  const boundary = (i: number) => Math.floor((bytes.length * i) / pieces);
  return Array.from({ length: pieces }, (_, i) => bytes.subarray(boundary(i), boundary(i + 1)));
}

export function createHandlers(worker: Worker, clientId: bigint): Handlers {
  const endpoints: Endpoint[] = [];
  const regions: Uint8Array[] = [];
  const remotes: RemoteMemory[] = [];
  const nextActiveMessage = openInboxes(worker);
  let listener: Listener;

  function indexOf(endpoint: Endpoint): number {
    return endpoints.includes(endpoint)
      ? endpoints.indexOf(endpoint)
      : endpoints.push(endpoint) - 1;
  }

  async function nextRequest() {
    for await (const request of listener) return request;
    throw new Error("the listener is closed");
  }

  return {
    address: async () => ({ address: toBlob(await worker.getAddress({ native: true })) }),
    async listen({ host }) {
      listener = await worker.listen({ host, port: 0 });
      return { port: listener.port };
    },
    async accept() {
      const request = await nextRequest();
      const { clientId, clientAddress } = request;
      return { ep: indexOf(request.accept()), clientId, clientHost: clientAddress.host };
    },
    reject: async () => (await nextRequest()).reject(),
    async silence({ ep }) {
      const endpoint = endpoints[ep]!;
      let [sent, since] = [0, 0];
      while (endpoint.state !== "closed") {
        const { bytesSent } = endpoint.stats();
        if (bytesSent !== sent) [sent, since] = [bytesSent, performance.now()];
        await sleep(2);
      }
      return { ms: Math.ceil(performance.now() - since) };
    },
    async connect({ sendClientId, ...target }) {
      const endpoint = await worker.connect({ ...target, ...(sendClientId && { clientId }) });
      return { ep: indexOf(endpoint) };
    },
    async connectAddress({ address, errorMode }) {
      return { ep: indexOf(await worker.connect({ address: fromBlob(address), errorMode })) };
    },
    flush: ({ ep }) => endpoints[ep]!.flush(),
    flushWorker: () => worker.flush(),
    close: ({ ep, force }) => endpoints[ep]!.close({ force: Boolean(force) }),
    closed: async ({ ep }) => ({ reason: (await endpoints[ep]!.closed).error?.status ?? 0 }),

    tagSend({ ep, tag, size, seed, pieces, sync }) {
      return endpoints[ep]!.tagSend(tag, cut(pattern(seed, size), pieces), { sync: Boolean(sync) });
    },
    async tagRecv({ ep, tag, mask, size, seed, pieces }) {
      const buffer = new Uint8Array(size);
      const receiver = ep === undefined ? worker : endpoints[ep]!;
      const message = await receiver.tagRecv(tag, { mask, into: cut(buffer, pieces) });
      checkPattern(buffer.subarray(0, message.length), seed);
      return { tag: message.tag, length: message.length };
    },
    async tagProbe({ tag }) {
      for (;;) {
        const found = worker.tagProbe(tag);
        if (found) return { length: found.length };
        await sleep(1, undefined, { ref: false });
      }
    },

    amSend({ ep, id, size, seed, pieces, headerSize = 0, reply, protocol }) {
      const options = { header: pattern(seed + 1, headerSize), reply: Boolean(reply), protocol };
      return endpoints[ep]!.amSend(id, cut(pattern(seed, size), pieces), options);
    },
    async amRecv({ id, seed, drop }) {
      const message = await nextActiveMessage(id);
      checkPattern(message.header, seed + 1);
      if (drop) message.drop();
      else checkPattern(await message.data(), seed);
      const replyEp = message.endpoint ? indexOf(message.endpoint) : -1;
      return { length: message.length, headerLength: message.header.length, replyEp };
    },

    streamSend({ ep, size, seed, start, pieces }) {
      return endpoints[ep]!.streamSend(cut(pattern(seed, size, start), pieces));
    },
    async streamRecv({ ep, size, seed, start, pieces }) {
      const buffer = new Uint8Array(size);
      const received = await endpoints[ep]!.streamRecv({ length: size, into: cut(buffer, pieces) });
      if (received === null) return { length: 0 };
      checkPattern(buffer, seed, start);
      return { length: size };
    },

    map({ size, seed }) {
      const bytes = pattern(seed, size);
      const { address, rkey } = worker.mapMemory(bytes);
      return { region: regions.push(bytes) - 1, address, size, rkey: toBlob(rkey) };
    },
    check({ region, offset, size, seed }) {
      const bytes = regions[region]!.subarray(offset, offset + size);
      checkPattern(bytes, seed, offset);
      return { length: bytes.length };
    },
    read({ region, offset, bits }) {
      const view = new DataView(regions[region]!.buffer, offset);
      return { value: bits === 32 ? BigInt(view.getUint32(0, true)) : view.getBigUint64(0, true) };
    },
    attach({ ep, address, size, rkey }) {
      const remote = endpoints[ep]!.remoteMemory({ address, length: size, rkey: fromBlob(rkey) });
      return { remote: remotes.push(remote) - 1 };
    },
    put: ({ remote, offset, size, seed }) =>
      remotes[remote]!.put(offset, pattern(seed, size, offset)),
    async get({ remote, offset, size, seed }) {
      const bytes = await remotes[remote]!.get(offset, size);
      checkPattern(bytes, seed, offset);
      return { length: bytes.length };
    },
    async atomic({ remote, offset, bits, op, value, compare, fetch }) {
      const target = remotes[remote]!;
      const old =
        bits === 64
          ? await target.atomic64(op, offset, value, { compare, fetch: Boolean(fetch) })
          : await target.atomic32(op, offset, Number(value), {
              compare: compare === undefined ? undefined : Number(compare),
              fetch: Boolean(fetch),
            });
      return { value: old === undefined ? undefined : BigInt(old) };
    },
    fence: ({ ep }) => endpoints[ep]!.fence(),
  };
}
