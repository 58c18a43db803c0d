import { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { UcxError } from "../../index.js";
import { invalid } from "./params.js";
import { BLOB_PREFIX_BYTES, MAX_BLOB_BYTES } from "./record.js";
import { watchForSilence } from "./watchdog.js";

const BARRIER_WORD = Buffer.from("efbeadde", "hex");
const STATUS_UNSUPPORTED = -22;
/** Twice the longest request. The sides move in step, so an honest peer is never further ahead. */
const MAX_UNREAD_BYTES = 65_536;

/** Finds a message at the start of `bytes` and says how long it is; undefined waits for more. */
type Parser<Message> = (bytes: Buffer) => (Message & { readonly length: number }) | undefined;

/**
 * The connection, beside UCP, over which the two sides keep in step. It is also the one place where
 * a test fails: the first cause given to `fail` ends whatever waits.
 */
export class Control {
  /** A number that changes while the peer shows life in other ways than on this connection. */
  otherActivity = (): number => 0;

  private bytesReceived = 0;
  private unread = Buffer.alloc(0);
  private wakeReader: (() => void) | undefined;
  private readonly failure = new AbortController();
  private readonly stopWatching: () => void;
  readonly signal: AbortSignal = this.failure.signal;

  constructor(
    private readonly stream: Duplex,
    /** What messages call the other side, such as "the server". */
    readonly peer: string,
    timeoutMs: number,
  ) {
    this.stopWatching = watchForSilence(
      timeoutMs,
      () => this.bytesReceived + this.otherActivity(),
      () => {
        const message = `${peer} has been silent for ${timeoutMs / 1000} s (see --timeout)`;
        this.fail(new UcxError("UCS_ERR_TIMED_OUT", message));
      },
    );
    const lose = (how: string): void =>
      this.fail(new UcxError("UCS_ERR_CONNECTION_RESET", `${peer} has gone: ${how}`));
    stream.on("data", (chunk: Uint8Array) => this.accept(chunk));
    stream.on("end", () => lose("it closed the control connection"));
    stream.on("error", (error) => lose(error.message));
  }

  readonly fail = (cause: unknown): void => {
    this.failure.abort(cause);
    this.wakeReader?.();
  };

  close(): void {
    this.stopWatching();
    this.stream.end(() => this.stream.destroy());
  }

  /** Ends a failed run with a reset, because UCX 1.12 and 1.13 spin for ever on a plain close. */
  abandon(): void {
    this.stopWatching();
    if (this.stream instanceof Socket && this.stream.readyState === "open")
      this.stream.resetAndDestroy();
    else this.stream.destroy();
  }

  /** Settles as `work` does, unless the test fails first. */
  guard<T>(work: Promise<T>): Promise<T> {
    const { signal } = this;
    return new Promise((resolve, reject) => {
      const onFailure = (): void => reject(signal.reason as unknown);
      if (signal.aborted) onFailure();
      signal.addEventListener("abort", onFailure);
      void work.then(resolve, reject).finally(() => signal.removeEventListener("abort", onFailure));
    });
  }

  write(bytes: Uint8Array): void {
    this.stream.write(bytes);
  }

  /** What has arrived stays readable after a failure: a peer may leave right after its last word. */
  async read<Message>(parse: Parser<Message>): Promise<Message> {
    for (;;) {
      const message = parse(this.unread);
      if (message) {
        this.unread = this.unread.subarray(message.length);
        return message;
      }
      this.signal.throwIfAborted();
      await new Promise<void>((resolve) => (this.wakeReader = resolve));
    }
  }

  /** Resolves when the peer has reached its own barrier. */
  async barrier(): Promise<void> {
    this.write(BARRIER_WORD);
    const word = await this.readBytes(BARRIER_WORD.length);
    if (!word.equals(BARRIER_WORD)) throw this.outOfStep("a barrier");
  }

  /** Sends a blob and gives the peer's. */
  async exchange(blob: Uint8Array, maxBytes = MAX_BLOB_BYTES): Promise<Buffer> {
    this.writeBlob(blob);
    const length = (await this.readBytes(BLOB_PREFIX_BYTES)).readBigUInt64LE();
    if (length > maxBytes) throw this.outOfStep("an address or a status");
    return this.readBytes(Number(length));
  }

  /** Says whether this side wants to go on warming up, and gives whether the peer does. */
  async exchangeStatus(inProgress: boolean): Promise<boolean> {
    const blob = await this.exchange(Uint8Array.of(inProgress ? 1 : 0));
    if (blob.length !== 1) throw this.outOfStep("a status");
    const status = blob.readInt8();
    if (status < 0) {
      const message = `${this.peer} gave up with UCX status ${status}; its output tells why`;
      throw new UcxError("UCS_ERR_CANCELED", message);
    }
    return status > 0;
  }

  /** Takes part in the opening of a test only to fail it. The peer may have a record for each thread. */
  async decline(record: Uint8Array): Promise<void> {
    await this.exchange(record, MAX_UNREAD_BYTES);
    const status = await this.exchange(Uint8Array.of(STATUS_UNSUPPORTED));
    if (status.length !== 1) throw this.outOfStep("a status");
  }

  /** Fails the opening of a test. A peer that still has its own status to write would miss a reset. */
  giveUp(): void {
    this.writeBlob(Uint8Array.of(STATUS_UNSUPPORTED));
  }

  private writeBlob(blob: Uint8Array): void {
    const prefix = Buffer.alloc(BLOB_PREFIX_BYTES);
    prefix.writeUInt32LE(blob.length);
    this.write(Buffer.concat([prefix, blob]));
  }

  private readBytes(count: number): Promise<Buffer> {
    return this.read((bytes) => (bytes.length >= count ? bytes.subarray(0, count) : undefined));
  }

  private accept(chunk: Uint8Array): void {
    if (this.unread.length > MAX_UNREAD_BYTES) {
      this.fail(invalid(`${this.peer} floods the control connection`));
      return;
    }
    this.bytesReceived += chunk.length;
    this.unread = Buffer.concat([this.unread, chunk]);
    this.wakeReader?.();
  }

  private outOfStep(expected: string): UcxError {
    return invalid(`${this.peer} is out of step: what it sent is not ${expected}`);
  }
}
