import { lengthOf, toBuffers, toBytes, type Bytes, type Data } from "../base/bytes.js";
import { ignore, invalid, UcxError, withContext } from "../base/errors.js";
import { optionCheck } from "../base/options.js";
import { show } from "../base/text.js";
import { U64_MAX } from "../base/u64.js";
import type { Protocols } from "../protocols/protocols.js";
import type { Peer } from "../protocols/peer/peer.js";
import { Atomic, type AtomicOp, type Word } from "../protocols/rma/atomics.js";
import { Get } from "../protocols/rma/get.js";
import { Put } from "../protocols/rma/put.js";
import type { Region } from "../protocols/rma/regions.js";
import { checkRkey, packRkey } from "../protocols/wire/rkey.js";
import type { RemoteRegion } from "../protocols/rma/remote-region.js";
import { ATOMIC_OPS } from "../protocols/wire/frame-ids.js";
import {
  choiceArgument,
  integerArgument,
  promised,
  signalArgument,
  signalOnly,
  u64Argument,
  type AbortOptions,
} from "./arguments.js";

/** What a peer needs to reach a region. A `MemoryRegion` is one, and survives `structuredClone` as one. */
export interface RegionDescriptor {
  /** The region's address. */
  readonly address: bigint | number;
  /** Its length in bytes. */
  readonly length: number;
  /** Its packed key, from `region.rkey` or `ucp_rkey_pack`. */
  readonly rkey: Bytes;
}

/** Options for `atomic32` and `atomic64`. */
export interface AtomicOptions<T> extends AbortOptions {
  /** For `"cswap"`: the value that the word must have. */
  readonly compare?: T | undefined;
  /** False resolves without waiting for the old value. Default: true. */
  readonly fetch?: boolean | undefined;
}

const checkChanged = signalOnly("changed");
const checkPut = signalOnly("put");
const checkGet = signalOnly("get");
const checkAtomic = optionCheck<AtomicOptions<Word>>("an atomic", {
  compare: "value",
  fetch: "flag",
  signal: "value",
});

/** Memory that this worker has opened to its peers. */
export class MemoryRegion implements RegionDescriptor, AsyncDisposable {
  /** An unguessable stand-in for a pointer, aligned as the bytes are. */
  readonly address: bigint;
  /** The length in bytes. */
  readonly length: number;
  /** The packed key, which every UCX version can unpack. */
  readonly rkey: Uint8Array = packRkey();
  readonly #region: Region;
  readonly #protocols: Protocols;
  #onUnmap: () => void = ignore;

  /** @internal */
  constructor(protocols: Protocols, region: Region) {
    this.address = BigInt(region.address);
    this.length = region.length;
    this.#region = region;
    this.#protocols = protocols;
  }

  /** Resolves at the next remote write. Rejects if the region is unmapped first. */
  changed(options?: AbortOptions): Promise<void> {
    return promised(() => {
      checkChanged(options);
      return this.#region.changed(this.#protocols.peers, signalArgument(options));
    });
  }

  /** Closes the region: no peer reads or writes it once this has resolved. */
  unmap(): Promise<void> {
    this.#onUnmap();
    return this.#protocols.rma.unmap(this.#region);
  }

  /** Has the one callback told when the program unmaps the region. @internal */
  onUnmap(callback: () => void): void {
    this.#onUnmap = callback;
  }

  /** The same as `unmap()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.unmap();
  }
}

/** A peer's region. Accesses outside its bounds are refused before anything is sent. */
export class RemoteMemory {
  /** The region's address. */
  readonly address: bigint;
  /** Its length in bytes. */
  readonly length: number;
  private readonly remote: RemoteRegion;
  private readonly misalignment: number;

  /** @internal */
  constructor(protocols: Protocols, peer: Peer, descriptor: RegionDescriptor) {
    if (typeof descriptor !== "object" || (descriptor as unknown) === null) {
      throw invalid(`remoteMemory takes { address, length, rkey }, not ${show(descriptor)}`);
    }
    const address = u64Argument(descriptor.address, "address");
    const rkey = toBytes(descriptor.rkey, "rkey");
    this.address = BigInt(address);
    this.length = integerArgument(descriptor.length, "length");
    if (this.address + BigInt(this.length) > U64_MAX) throw invalid("the region ends beyond 2^64");
    try {
      checkRkey(rkey);
    } catch (error) {
      if ((error as UcxError).code === "UCS_ERR_UNSUPPORTED") throw withContext("rkey", error);
      throw invalid(`rkey is not a packed key: ${(error as Error).message}`);
    }
    this.misalignment = Number(this.address % 8n);
    this.remote = protocols.rma.remoteRegion(peer, address);
  }

  /** Writes `data` at `offset`. Resolves when `data` is free again; `flush()` says that it is applied. */
  put(offset: number, data: Data, options?: AbortOptions): Promise<void> {
    try {
      const { remote } = this;
      checkPut(options);
      const buffers = toBuffers(data, "data");
      this.checkBounds(offset, lengthOf(buffers));
      return new Put(remote, offset, buffers).submit(signalArgument(options));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Reads at `offset`: so many bytes, or as many as fill the given buffer. */
  get(offset: number, lengthOrInto: number | Data, options?: AbortOptions): Promise<Uint8Array> {
    try {
      const { remote } = this;
      checkGet(options);
      const into = typeof lengthOrInto === "number" ? undefined : toBuffers(lengthOrInto, "into");
      const length = into ? lengthOf(into) : integerArgument(lengthOrInto, "length");
      this.checkBounds(offset, length);
      const { maxMessageBytes } = remote.peer.host.settings.limits;
      if (!into && length > maxMessageBytes) {
        throw new UcxError(
          "UCS_ERR_EXCEEDS_LIMIT",
          `a get of ${length} bytes is over limits.maxMessageBytes (${maxMessageBytes})`,
        );
      }
      return new Get(remote, offset, length, into).submit(signalArgument(options));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** An atomic operation on the 32-bit word at `offset`, without waiting for its old value. */
  atomic32(
    op: AtomicOp,
    offset: number,
    value: number,
    options: AtomicOptions<number> & { readonly fetch: false },
  ): Promise<undefined>;
  /** An atomic operation on the 32-bit word at `offset`. Gives the old value, unsigned. */
  atomic32(
    op: AtomicOp,
    offset: number,
    value: number,
    options?: AtomicOptions<number>,
  ): Promise<number>;
  atomic32(
    op: AtomicOp,
    offset: number,
    value: number,
    options?: AtomicOptions<number>,
  ): Promise<Word | undefined> {
    return this.atomic(op, offset, value, options, 4);
  }

  /** An atomic operation on the 64-bit word at `offset`, without waiting for its old value. */
  atomic64(
    op: AtomicOp,
    offset: number,
    value: bigint | number,
    options: AtomicOptions<bigint | number> & { readonly fetch: false },
  ): Promise<undefined>;
  /** An atomic operation on the 64-bit word at `offset`. Gives the old value, unsigned. */
  atomic64(
    op: AtomicOp,
    offset: number,
    value: bigint | number,
    options?: AtomicOptions<bigint | number>,
  ): Promise<bigint>;
  atomic64(
    op: AtomicOp,
    offset: number,
    value: Word,
    options?: AtomicOptions<Word>,
  ): Promise<Word | undefined> {
    return this.atomic(op, offset, value, options, 8);
  }

  private atomic(
    op: AtomicOp,
    offset: number,
    value: Word,
    options: AtomicOptions<Word> | undefined,
    size: 4 | 8,
  ): Promise<Word | undefined> {
    try {
      const { remote } = this;
      const toWord = size === 4 ? word32 : word64;
      checkAtomic(options);
      choiceArgument(op, "op", ATOMIC_OPS);
      this.checkBounds(offset, size);
      if ((this.misalignment + offset) % size !== 0)
        throw invalid(`the word at offset ${offset} is not aligned to ${size} bytes`);
      const access = {
        op,
        value: toWord(value, "value"),
        compare: op === "cswap" ? toWord(options?.compare, "compare") : 0,
      };
      return new Atomic(remote, offset, access, options?.fetch !== false).submit(
        signalArgument(options),
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private checkBounds(offset: number, length: number): void {
    if (integerArgument(offset, "offset") + length <= this.length) return;
    throw new UcxError(
      "UCS_ERR_OUT_OF_RANGE",
      `${length} bytes at offset ${offset} are outside a region of ${this.length}`,
    );
  }
}

/** A negative value counts as two's complement, so that adding -1 subtracts. */
function word32(value: unknown, name: string): number {
  return integerArgument(value, name, -(2 ** 31), 2 ** 32 - 1) >>> 0;
}

const I64_MIN = -(2n ** 63n);

function word64(value: unknown, name: string): bigint {
  const word = Number.isSafeInteger(value) ? BigInt(value as number) : value;
  if (typeof word === "bigint" && word >= I64_MIN && word <= U64_MAX)
    return BigInt.asUintN(64, word);
  throw invalid(
    `${name} must be a bigint that fits in 64 bits, or a safe integer, not ${show(value)}`,
  );
}
