import { lengthOf, toBytes } from "../base/bytes.js";
import { invalid } from "../base/errors.js";
import { quiet } from "../base/operation.js";
import { optionCheck, type OptionCheck } from "../base/options.js";
import { dataArgument, listArgument } from "../bridge/arguments.js";
import type { AsyncQueue } from "../bridge/async-queue.js";
import { reported } from "../bridge/outcomes.js";
import { packWords } from "../bridge/words.js";
import {
  UcxError,
  type AbortOptions,
  type Bytes,
  type CloseNotice,
  type CloseOptions,
  type Data,
  type Endpoint,
  type WorkerSettings,
} from "../index.js";
import { promised, signalArgument, signalOnly } from "../worker/arguments.js";
import { Ending } from "./ending.js";
import { MULTI_FRAMING, multiHeaders, OBJ_FRAMING } from "./framing.js";
import { libraryOf, type Agreement, type PythonLibrary } from "./handshake.js";
import { Receiver } from "./receiver.js";
import { Sender } from "./sender.js";
import { wireTag, type PythonTagOptions } from "./tags.js";

/** Options for `recv`. */
export interface PythonRecvOptions extends PythonTagOptions {
  /** Where to put the bytes. Without it ucxjs allocates, and any size is taken. */
  readonly into?: Bytes | undefined;
}

const TAG_OPTIONS = { tag: "value", forceTag: "flag", signal: "value" } as const;
const tagCheck = (call: string): OptionCheck => optionCheck<PythonTagOptions>(call, TAG_OPTIONS);
const check = {
  send: tagCheck("send"),
  recv: optionCheck<PythonRecvOptions>("recv", { ...TAG_OPTIONS, into: "value" }),
  sendObj: tagCheck("sendObj"),
  recvObj: tagCheck("recvObj"),
  sendMulti: tagCheck("sendMulti"),
  recvMulti: tagCheck("recvMulti"),
  amSend: signalOnly("amSend"),
  amRecv: signalOnly("amRecv"),
  close: optionCheck<CloseOptions>("close", { force: "flag", discard: "flag", signal: "value" }),
};

/** A connection to a Python `Endpoint`. Each call is the counterpart of the one of that name there. */
export class PythonPeer implements AsyncDisposable {
  /** The connection underneath. */
  readonly endpoint: Endpoint;
  /** Whose handshake the peer used. */
  readonly library: PythonLibrary;
  readonly #tags: Agreement;
  readonly #ending: Ending;
  readonly #sender: Sender;
  readonly #receiver: Receiver;
  readonly #activeMessages: AsyncQueue<Uint8Array>;

  /** @internal */
  constructor(
    endpoint: Endpoint,
    tags: Agreement,
    activeMessages: AsyncQueue<Uint8Array>,
    settings: WorkerSettings,
  ) {
    this.endpoint = endpoint;
    this.library = libraryOf(tags.theirs);
    this.#tags = tags;
    this.#ending = new Ending(endpoint, tags);
    this.#sender = new Sender(endpoint, this.library, this.#ending, settings);
    this.#receiver = new Receiver(endpoint, this.#ending, settings.limits);
    this.#activeMessages = activeMessages;
  }

  /** Resolves at the end, with no error after the library's ordinary close. Never rejects. */
  get closed(): Promise<CloseNotice> {
    this.endpoint.peer.loss.noteReported();
    return this.#ending.closed;
  }

  /** For Python's `recv`, whose buffer should have exactly this length. */
  send(data: Data, options?: PythonTagOptions): Promise<void> {
    return promised(() => {
      check.send(options);
      const buffers = Array.isArray(data) ? dataArgument(data, "data") : toBytes(data, "data");
      return this.#sender.send(this.sendTag(options), buffers, signalArgument(options));
    });
  }

  /** What Python's `send` sent. */
  recv(options?: PythonRecvOptions): Promise<Uint8Array> {
    return promised(() => {
      check.recv(options);
      const into = options?.into === undefined ? undefined : toBytes(options.into, "into");
      return this.#receiver.receive(this.recvTag(options), into, signalArgument(options));
    });
  }

  /** For Python's `recv_obj`, which needs no length. Once started, it goes on despite an abort. */
  sendObj(data: Data, options?: PythonTagOptions): Promise<void> {
    return promised(() => {
      check.sendObj(options);
      const body = dataArgument(data, "data");
      const parts = [[packWords(lengthOf(body))], body];
      return this.#sender.sendParts(this.sendTag(options), parts, signalArgument(options));
    });
  }

  /** What Python's `send_obj` sent. An aborted call consumes nothing. */
  recvObj(options?: PythonTagOptions): Promise<Uint8Array> {
    return promised(() => {
      check.recvObj(options);
      const signal = signalArgument(options);
      return this.#receiver.receiveFramed(this.recvTag(options), OBJ_FRAMING, signal);
    });
  }

  /** For UCXX's `recv_multi`. Once started, it goes on despite an abort. */
  sendMulti(parts: readonly Bytes[], options?: PythonTagOptions): Promise<void> {
    return promised(() => {
      check.sendMulti(options);
      this.assertHasMulti();
      const bodies = dataArgument(listArgument(parts, "parts"), "parts");
      if (bodies.length === 0) throw invalid("parts is empty, which UCXX cannot receive");
      const all = [...multiHeaders(bodies.map(({ length }) => length)), ...bodies];
      const lists = all.map((part) => [part]);
      return this.#sender.sendParts(this.sendTag(options), lists, signalArgument(options));
    });
  }

  /** What UCXX's `send_multi` sent. An aborted call consumes nothing. */
  recvMulti(options?: PythonTagOptions): Promise<Uint8Array[]> {
    return promised(() => {
      check.recvMulti(options);
      this.assertHasMulti();
      const signal = signalArgument(options);
      return this.#receiver.receiveFramed(this.recvTag(options), MULTI_FRAMING, signal);
    });
  }

  /** For Python's `am_recv`. */
  amSend(data: Data, options?: AbortOptions): Promise<void> {
    return promised(() => {
      check.amSend(options);
      return this.#sender.sendAm(dataArgument(data, "data"), signalArgument(options));
    });
  }

  /** What Python's `am_send` sent. Unread messages count against `limits.maxAmBacklogBytes`. */
  amRecv(options?: AbortOptions): Promise<Uint8Array> {
    return promised(() => {
      check.amRecv(options);
      const taken = this.#activeMessages.take(signalArgument(options));
      return quiet(taken.then((data) => data ?? this.rejectAsEnded()));
    });
  }

  /** Flushes and closes. Rejects if something that was sent may not have arrived, but not for the peer's ordinary close. */
  close(options?: CloseOptions): Promise<void> {
    return promised(() => {
      check.close(options);
      if (options?.discard) this.#activeMessages.discard();
      const closing = this.#ending.close(this.#sender.messagesSent, options);
      return reported(this.endpoint, closing, options?.signal);
    });
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private sendTag(options: PythonTagOptions | undefined): bigint {
    return wireTag(this.#tags.theirs.message, options);
  }

  private recvTag(options: PythonTagOptions | undefined): bigint {
    return wireTag(this.#tags.ours.message, options);
  }

  private assertHasMulti(): void {
    if (this.library === "ucxx") return;
    const message = `${this.endpoint.name} speaks ucx-py, which has no send_multi or recv_multi`;
    throw new UcxError("UCS_ERR_UNSUPPORTED", message);
  }

  private async rejectAsEnded(): Promise<never> {
    const { error } = await this.closed;
    const { refusal } = this.endpoint.peer.lifecycle;
    // The program has closed it, so the peer is not to blame.
    if (!error && refusal?.code === "UCS_ERR_CANCELED") throw refusal;
    const message = `the connection to ${this.endpoint.name} is closed, and no active message is left`;
    throw error ?? new UcxError("UCS_ERR_CONNECTION_RESET", message);
  }
}
