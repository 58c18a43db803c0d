// What a test can tell a peer process to do. There are two such programs, native/ on libucp and
// ucxjs/ on this library, so one scenario serves for any pairing.
//
// A command is one line of `name=value` fields, and so is its answer. Commands start in order and
// are answered when they finish. A failure's answer ends in ` -- ` and a message.
// Payloads never cross this channel: each side makes or checks the pattern of a seed.

export type ErrorMode = "peer" | "none";
export type AtomicOp = "add" | "and" | "or" | "xor" | "swap" | "cswap";
/** Bytes, as "hex:" and their digits. */
export type Blob = string;

type Nothing = Record<never, never>;
type Ep = { ep: number };
/** `start` is where in the pattern it begins; `pieces` makes it a gather or scatter list. */
type Payload = { size: number; seed: number; start?: number; pieces?: number };
/** A region holds, at each offset, the pattern's byte for that offset. */
type Span = { offset: number; size: number; seed: number };
export type Region = { region: number; address: bigint; size: number; rkey: Blob };

export interface Commands {
  address(args: Nothing): { address: Blob };
  listen(args: { host: string }): { port: number };
  /** Native must be told its client's error mode. */
  accept(args: { errorMode: ErrorMode }): Ep & { clientId: bigint; clientHost: string };
  reject(args: Nothing): Nothing;
  /** Only ucxjs: waits for the end, and says how long its socket had then taken nothing. */
  silence(args: Ep): { ms: number };
  /** Native answers at once, and ucxjs when it has been accepted. The id is the process's own. */
  connect(args: { host: string; port: number; errorMode: ErrorMode; sendClientId?: boolean }): Ep;
  connectAddress(args: { address: Blob; errorMode: ErrorMode }): Ep;
  flush(args: Ep): Nothing;
  flushWorker(args: Nothing): Nothing;
  close(args: Ep & { force?: boolean }): Nothing;
  /** Waits until the endpoint has ended. `reason` is a UCX status. */
  closed(args: Ep): { reason: number };

  tagSend(args: Ep & Payload & { tag: bigint; sync?: boolean }): Nothing;
  /**
   * `size` is the buffer's. With `ep`, ucxjs ties the receive to that peer; native cannot. With
   * `gpu`, native declares its buffer to be GPU memory, though it is the host's.
   */
  tagRecv(args: Partial<Ep> & Payload & { tag: bigint; mask?: bigint; gpu?: boolean }): {
    tag: bigint;
    length: number;
  };
  /** Waits until such a message is in the unexpected queue. */
  tagProbe(args: { tag: bigint }): { length: number };

  amSend(
    args: Ep &
      Payload & {
        id: number;
        headerSize?: number;
        reply?: boolean;
        protocol?: "eager" | "rendezvous";
      },
  ): Nothing;
  /** Takes the next message of that id. `replyEp` is -1 for none; only native tells `rendezvous`. */
  amRecv(args: { id: number; seed: number; drop?: boolean }): {
    length: number;
    headerLength: number;
    replyEp: number;
    rendezvous?: number;
  };

  streamSend(args: Ep & Payload): Nothing;
  streamRecv(args: Ep & Payload): { length: number };

  map(args: { size: number; seed: number }): Region;
  check(args: { region: number } & Span): { length: number };
  read(args: { region: number; offset: number; bits: 32 | 64 }): { value: bigint };
  attach(args: Ep & Omit<Region, "region">): { remote: number };
  put(args: { remote: number } & Span): Nothing;
  get(args: { remote: number } & Span): { length: number };
  atomic(args: {
    remote: number;
    offset: number;
    bits: 32 | 64;
    op: AtomicOp;
    value: bigint;
    compare?: bigint;
    fetch?: boolean;
  }): { value?: bigint };
  fence(args: Ep): Nothing;
}

export type Args<Name extends keyof Commands> = Parameters<Commands[Name]>[0];
export type Result<Name extends keyof Commands> = ReturnType<Commands[Name]>;

/** Both peers handle ids 0 to 3. ucxjs has a plain handler on the even ones. */
export const PLAIN_AM_ID = 0;
export const DEFERRED_AM_ID = 1;
export const AM_IDS = [0, 1, 2, 3];

export const FAILURE_MARK = " -- ";

type Field = string | number | bigint | boolean | undefined;

export function formatFields(fields: object): string {
  return Object.entries(fields as Record<string, Field>)
    .filter(([, value]) => value !== undefined && value !== false)
    .map(([name, value]) => `${name}=${formatValue(value)}`)
    .join(" ");
}

function formatValue(value: Field): string {
  if (typeof value === "bigint") return `0x${value.toString(16)}`;
  return value === true ? "1" : String(value);
}

export function parseFields(line: string): Record<string, Field> {
  const fields = [...line.matchAll(/(\w+)=(\S+)/g)];
  return Object.fromEntries(fields.map(([, name, value]) => [name, parseValue(value!)]));
}

function parseValue(text: string): Field {
  if (text.startsWith("0x")) return BigInt(text);
  return /^-?\d+$/.test(text) ? Number(text) : text;
}

export function toBlob(bytes: Uint8Array): Blob {
  return `hex:${Buffer.from(bytes).toString("hex")}`;
}

export function fromBlob(blob: Blob): Uint8Array {
  return new Uint8Array(Buffer.from(blob.slice("hex:".length), "hex"));
}
