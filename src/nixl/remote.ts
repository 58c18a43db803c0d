import { lengthOf, toBytes } from "../base/bytes.js";
import { ignore } from "../base/errors.js";
import { abortable } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import { AM_ID } from "../bridge/am-id.js";
import { dataArgument, listArgument, signedArgument } from "../bridge/arguments.js";
import { reported } from "../bridge/outcomes.js";
import { withDeadline } from "../bridge/waiting.js";
import {
  UcxError,
  type AbortOptions,
  type Bytes,
  type CloseOptions,
  type Data,
  type Endpoint,
  type RemoteMemory,
} from "../index.js";
import { promised, signalArgument, signalOnly } from "../worker/arguments.js";
import { encodeNotification, showAgent, type Metadata, type NixlRegion } from "./messages.js";
import { RegionIndex } from "./region-index.js";

/** One range of a `write`. */
export interface NixlWrite {
  /** An absolute address, inside one of the remote agent's regions. */
  readonly address: bigint | number;
  /** What to write there. */
  readonly data: Data;
}

/** One range of a `read`. */
export interface NixlRead {
  /** An absolute address, inside one of the remote agent's regions. */
  readonly address: bigint | number;
  /** Is filled from there. */
  readonly into: Data;
}

/** Options for `write` and `read`. */
export interface NixlTransferOptions extends AbortOptions {
  /** A notification that is sent once the whole transfer has succeeded. Text goes as UTF-8. */
  readonly notify?: Bytes | string | undefined;
}

interface Access {
  readonly memory: RemoteMemory;
  readonly offset: number;
  readonly buffers: readonly Uint8Array[];
}

const TRANSFER_OPTIONS = { notify: "value", signal: "value" } as const;
const check = {
  write: optionCheck<NixlTransferOptions>("write", TRANSFER_OPTIONS),
  read: optionCheck<NixlTransferOptions>("read", TRANSFER_OPTIONS),
  notify: signalOnly("notify"),
  close: optionCheck<CloseOptions>("close", { force: "flag", discard: "flag", signal: "value" }),
};
/** A `length` or an `offset` must not be ignored: the range would be another. */
const checkRange = {
  data: optionCheck<NixlWrite>("a range of write", { address: "value", data: "value" }),
  into: optionCheck<NixlRead>("a range of read", { address: "value", into: "value" }),
};

/** Another agent, as its metadata described it. */
export class NixlRemote implements AsyncDisposable {
  /** Its name. Pass it through `escapeText` to show it. */
  readonly name: string;
  /** Its regions of host memory. */
  readonly regions: readonly NixlRegion[];
  /** The connection underneath. */
  readonly endpoint: Endpoint;
  readonly #ownName: string;
  readonly #memories: RegionIndex<RemoteMemory>;
  readonly #closeMs: number;
  readonly #transfers = new Set<Promise<void>>();

  /** @internal */
  constructor(endpoint: Endpoint, { name, regions }: Metadata, ownName: string, closeMs: number) {
    this.#closeMs = closeMs;
    this.name = name;
    this.regions = regions.map(({ address, length }) => ({ address, length }));
    this.endpoint = endpoint;
    this.#ownName = ownName;
    this.#memories = new RegionIndex(regions.map((region) => endpoint.remoteMemory(region)));
  }

  /** Resolves when every range is in the remote agent's memory. */
  write(ranges: readonly NixlWrite[], options?: NixlTransferOptions): Promise<void> {
    return promised(() => {
      check.write(options);
      const [signal, notification] = [signalArgument(options), this.notificationIn(options)];
      const puts = this.locate(ranges, "data").map(({ memory, offset, buffers }) =>
        memory.put(offset, buffers, { signal }),
      );
      return this.track([...puts, this.endpoint.flush({ signal })], notification, signal);
    });
  }

  /** Resolves when every `into` is filled. */
  read(ranges: readonly NixlRead[], options?: NixlTransferOptions): Promise<void> {
    return promised(() => {
      check.read(options);
      const [signal, notification] = [signalArgument(options), this.notificationIn(options)];
      const gets = this.locate(ranges, "into").map(({ memory, offset, buffers }) =>
        // A list of several is filled through a buffer of the worker's.
        memory.get(offset, buffers.length === 1 && buffers[0] ? buffers[0] : buffers, { signal }),
      );
      return this.track(gets, notification, signal);
    });
  }

  /** Sends a notification by itself. Text goes as UTF-8. */
  notify(data: Bytes | string, options?: AbortOptions): Promise<void> {
    return promised(() => {
      check.notify(options);
      return this.send(this.encode(data, "data"), signalArgument(options));
    });
  }

  /** Finishes its transfers, flushes and closes. Rejects if something that was sent may not have arrived. */
  close(options?: CloseOptions): Promise<void> {
    return promised(() => {
      check.close(options);
      const close = (): Promise<void> => this.endpoint.close(options);
      if (options?.force || this.#transfers.size === 0) return close();
      const signal = options?.signal;
      return reported(this.endpoint, this.finishTransfers(signal).then(close), signal);
    });
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private track(
    steps: readonly Promise<unknown>[],
    notification: Uint8Array | undefined,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    const transfer = this.finish(steps, notification, signal);
    const settled = (): boolean => this.#transfers.delete(transfer);
    this.#transfers.add(transfer);
    transfer.then(settled, settled);
    return reported(this.endpoint, transfer, signal);
  }

  /** The endpoint's close would refuse their notifications. Like that, this waits while bytes move. */
  private async finishTransfers(signal: AbortSignal | undefined): Promise<void> {
    const done = Promise.allSettled(this.#transfers).then(() => true);
    const moved = (): number => {
      const { bytesSent, bytesReceived } = this.endpoint.peer.traffic;
      return bytesSent + bytesReceived;
    };
    const deadline = { ms: this.#closeMs, late: "no progress", signal };
    for (let before; before !== moved() && !signal?.aborted;) {
      before = moved();
      if (await withDeadline(deadline, (signal) => abortable(done, signal)).catch(ignore)) return;
    }
  }

  private async finish(
    steps: readonly Promise<unknown>[],
    notification: Uint8Array | undefined,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    // No buffer may be in use once the call has settled.
    await Promise.allSettled(steps);
    await Promise.all(steps);
    if (notification) await this.send(notification, signal);
  }

  private send(notification: Uint8Array, signal: AbortSignal | undefined): Promise<void> {
    // NIXL's handler asserts that a message is no rendezvous.
    return this.endpoint.amSend(AM_ID, notification, { protocol: "eager", signal });
  }

  private notificationIn(options: NixlTransferOptions | undefined): Uint8Array | undefined {
    return options?.notify === undefined ? undefined : this.encode(options.notify, "notify");
  }

  private encode(value: Bytes | string, name: string): Uint8Array {
    const data = typeof value === "string" ? Buffer.from(value) : toBytes(value, name);
    return encodeNotification({ from: this.#ownName, data });
  }

  /** Checks all ranges before any is used. A native agent dies on a wrong address. */
  private locate(
    ranges: readonly (Partial<NixlWrite & NixlRead> | undefined)[],
    key: "data" | "into",
  ): Access[] {
    return listArgument(ranges, "ranges").map((range, index) => {
      const start = signedArgument(range?.address, `ranges[${index}].address`);
      const buffers = dataArgument(range?.[key], `ranges[${index}].${key}`);
      checkRange[key](range);
      const length = lengthOf(buffers);
      const memory = this.#memories.find(start, length);
      if (memory) return { memory, offset: Number(start - memory.address), buffers };
      throw new UcxError(
        "UCS_ERR_OUT_OF_RANGE",
        `ranges[${index}], ${length} bytes at 0x${start.toString(16)}, is not inside a region of ` +
          `host memory of ${showAgent(this.name)}`,
      );
    });
  }
}
