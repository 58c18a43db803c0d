import { prefixOf } from "../base/bytes.js";
import { malformed } from "../base/errors.js";
import { abortable, quiet } from "../base/operation.js";
import { isReset } from "../bridge/waiting.js";
import { UcxError, type Endpoint } from "../index.js";
import type { Ending } from "./ending.js";
import type { Framing, FramingLimits } from "./framing.js";

/** The callers that read one tag. */
interface Line {
  /** Resolves when the last of them has finished. */
  last: Promise<unknown>;
  /** The parts that an aborted call had asked for. They are the next caller's. */
  readonly held: Promise<Uint8Array>[];
}

/** Receives tag messages from one Python peer. The callers of a tag are served in order. */
export class Receiver {
  private readonly lines = new Map<bigint, Line>();
  /** The tags on which it is no longer known where a message begins. */
  private readonly broken = new Map<bigint, UcxError>();

  /** A caller that is under way, and has no line. */
  private lone: { readonly tag: bigint; readonly finished: Promise<void> } | undefined = undefined;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly ending: Ending,
    private readonly limits: FramingLimits,
  ) {}

  receive(
    tag: bigint,
    into: Uint8Array | undefined,
    signal: AbortSignal | undefined,
  ): Promise<Uint8Array> {
    if (!signal && !this.lone && !this.lines.has(tag) && !this.broken.has(tag))
      return this.receiveAlone(tag, into);
    return this.inOrder(tag, signal, async ({ held }) => {
      if (!held[0]) return (await this.endpoint.tagRecv(tag, { into, signal })).data;
      await abortable(Promise.allSettled([held[0]]), signal);
      const data = await (held.shift() as Promise<Uint8Array>);
      return into ? copyInto(into, data) : data;
    });
  }

  /** An aborted call consumes nothing. */
  receiveFramed<T>(tag: bigint, framing: Framing<T>, signal: AbortSignal | undefined): Promise<T> {
    const received = this.inOrder(tag, signal, async ({ held }) => {
      if (!held[0]) held.push(Promise.resolve(await this.part(tag, signal)));
      let used = 0;
      const next = (): Promise<Uint8Array> =>
        abortable((held[used++] ??= quiet(this.part(tag))), signal);
      const header = await next().catch((error: unknown) => {
        if (!signal?.aborted) void held.shift();
        throw error;
      });
      if (header.length !== framing.headerBytes) {
        void held.shift();
        throw malformed(
          `${this.endpoint.name} sent a message of ${header.length} bytes, which is not from ${framing.name}`,
        );
      }
      try {
        const message = await framing.read(header, next, this.limits);
        void held.splice(0, used);
        return message;
      } catch (error) {
        if (signal?.aborted && error === signal.reason) throw error;
        held.length = 0;
        throw this.giveUp(tag, framing.name, error as UcxError);
      }
    });
    return this.ending.include(received);
  }

  /** A loop of plain receives needs no line, whose promises cost as much as the receive. */
  private receiveAlone(tag: bigint, into: Uint8Array | undefined): Promise<Uint8Array> {
    const result = this.endpoint.tagRecv(tag, { into }).then(({ data }) => data);
    const leave = (): void => void (this.lone = undefined);
    this.lone = { tag, finished: result.then(leave, leave) };
    return result;
  }

  private giveUp(tag: bigint, name: string, cause: UcxError): UcxError {
    if (cause.code === "UCS_ERR_CANCELED") return cause;
    const context = `${this.endpoint.name}${isReset(cause) ? " left in the middle of" : ", in"} a ${name}`;
    const error = new UcxError(cause.code, `${context}: ${cause.message}`, {
      cause,
      length: cause.length,
    });
    this.broken.set(tag, error);
    this.ending.abandon(error);
    return error;
  }

  private async part(tag: bigint, signal?: AbortSignal): Promise<Uint8Array> {
    return (await this.endpoint.tagRecv(tag, { signal })).data;
  }

  private inOrder<T>(
    tag: bigint,
    signal: AbortSignal | undefined,
    read: (line: Line) => Promise<T>,
  ): Promise<T> {
    const { lone } = this;
    const before = this.lines.get(tag)?.last ?? (lone?.tag === tag ? lone.finished : undefined);
    const line = this.lines.get(tag) ?? { last: Promise.resolve(), held: [] };
    this.lines.set(tag, line);
    const begin = (): Promise<T> => {
      const error = this.broken.get(tag);
      return error ? Promise.reject(error) : read(line);
    };
    const result = before ? abortable(before, signal).then(begin) : begin();
    const last = Promise.allSettled([before, result]).then(() => {
      if (line.last === last && line.held.length === 0) this.lines.delete(tag);
    });
    line.last = last;
    return result;
  }
}

function copyInto(into: Uint8Array, data: Uint8Array): Uint8Array {
  const { length } = data;
  if (length > into.length) {
    const message = `a message of ${length} bytes does not fit into ${into.length}`;
    throw new UcxError("UCS_ERR_MESSAGE_TRUNCATED", message, { length });
  }
  into.set(data);
  return prefixOf(into, length);
}
