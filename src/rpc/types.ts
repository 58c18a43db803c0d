import type { RemoteError } from "../protocols/objects/remote-error.js";
import type { AbortOptions } from "../worker/arguments.js";
import type { Endpoint } from "../worker/endpoint.js";

/** What a handler is told of its call, after the argument. It is a plain object, and can be spread. */
export interface Call {
  /** The method's name. */
  readonly method: string;
  /** When the caller's `timeoutMs` ends, as of `Date.now()`. */
  readonly deadline: number | undefined;
  /** Aborts when the server begins to close, and waits for its calls. */
  readonly draining: AbortSignal;
  /** Aborts when the caller aborts, leaves the stream or is lost, and when the server closes by force. */
  readonly signal: AbortSignal;
  /** The caller's endpoint. Its `context` has what `authorize` gave. */
  readonly endpoint: Endpoint;
  /** What the caller sent as `metadata`. */
  readonly metadata: Readonly<Record<string, string>>;
}

/** The values that arrive as they were sent, whatever they hold. */
type Unchanged =
  | string
  | number
  | boolean
  | bigint
  | null
  | undefined
  | Date
  | RegExp
  | ArrayBuffer
  | ArrayBufferView;

/** What a call refuses to carry. */
type Refused =
  | symbol
  | ((...args: never) => unknown)
  | PromiseLike<unknown>
  | AsyncIterable<unknown>
  | SharedArrayBuffer
  // A `Map` or a `Set` has every member of the weak kind, and a size too.
  | ((WeakMap<never, unknown> | WeakSet<never>) & { readonly size?: never });

/** The fields of an object or an instance, without its methods. */
type FieldsOf<T, Brief> = {
  [
    Key in keyof T as Key extends symbol
      ? never
      : unknown extends T[Key]
        ? Key
        : [NonNullable<T[Key]>] extends [never]
          ? Key
          : NonNullable<T[Key]> extends (...args: never) => unknown
            ? never
            : Key
  ]: Arrived<T[Key], Brief>;
};

/** An error loses its class, and on its way out of a server perhaps its fields. */
type ArrivedError<T, Brief> = T extends { toJSON(): infer Json }
  ? Arrived<Json, Brief> | (Brief extends true ? Error : never)
  : string extends keyof T
    ? RemoteError
    : keyof T extends keyof Error
      ? Error
      : Error &
          (Brief extends true
            ? Partial<FieldsOf<Omit<T, keyof Error>, Brief>>
            : FieldsOf<Omit<T, keyof Error>, Brief>);

type ArrivedObject<T, Brief> = T extends { toJSON(): infer Json }
  ? Arrived<Json, Brief>
  : T extends ReadonlyMap<infer Key, infer Value>
    ? Map<Arrived<Key, Brief>, Arrived<Value, Brief>>
    : T extends ReadonlySet<infer Item>
      ? Set<Arrived<Item, Brief>>
      : FieldsOf<T, Brief>;

/**
 * What a value of type `T` is on the other side of a call: an instance is its fields, and an object with
 * `toJSON` is what that gives. `Brief` is false for an argument, whose errors keep all their fields.
 */
export type Arrived<T, Brief = true> = unknown extends T
  ? T
  : // eslint-disable-next-line @typescript-eslint/no-invalid-void-type
    T extends Unchanged | void
    ? T
    : T extends Refused
      ? never
      : T extends readonly (infer Item)[]
        ? Item[] extends T
          ? Arrived<Item, Brief>[]
          : { [Index in keyof T]: Arrived<T[Index], Brief> }
        : T extends Error
          ? "stack" extends keyof T
            ? ArrivedError<T, Brief>
            : ArrivedObject<T, Brief>
          : ArrivedObject<T, Brief>;

/** What a handler gets for an argument of this type. */
type Received<Argument> = unknown extends Argument
  ? Argument
  : Argument extends AsyncIterable<infer Item>
    ? AsyncGenerator<Arrived<Item, false>, void, undefined>
    : Arrived<Argument, false>;

/** An `Api` whose methods take one argument, as it arrives, and then the call. */
export type Handlers<Api, Given = Call> = {
  readonly [Name in keyof Api]: Api[Name] extends (...args: infer Parameters) => unknown
    ? (argument: Received<Parameters[0]>, call: Given) => unknown
    : unknown;
};

/** What all the methods of `Api` together take as their call. */
export type CallOf<Api> = {
  [Name in keyof Api]-?: Api[Name] extends (argument: never, call: infer Needed) => unknown
    ? (call: Needed) => void
    : never;
}[keyof Api] extends (call: infer All) => void
  ? Call & All
  : Call;

/** This gives the `call` of an inline method its type. */
export type AnyApi = Readonly<Record<string, (argument: never, call: Call) => unknown>> | object;

/** Options for `call` and `stream`. */
export interface CallOptions extends AbortOptions {
  /** Strings for the handler beside its argument, such as a trace id. */
  readonly metadata?: Readonly<Record<string, string>> | undefined;
  /** The time for the whole call or stream, in place of the client's. `Infinity` is no limit. */
  readonly timeoutMs?: number | undefined;
}

/** Options for closing a server or a client. */
export interface StopOptions extends AbortOptions {
  /** Aborts the calls under way, and does not wait for them. Aborting a default close does the same. */
  readonly force?: boolean | undefined;
}

/** Runs around each handler, which `next` calls. That gives a value, a promise or a stream, as the handler does. */
export type ServerInterceptor<Needed = Call> = (
  argument: unknown,
  call: Call,
  // The type parameter lets a copy of the call have further fields.
  // eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters
  next: <Given extends Needed>(argument: unknown, call: Given) => unknown,
) => unknown;

/** Options for `serve`. `Needed` is what the handlers take as their call. */
export interface ServeOptions<Needed = Call> {
  /** The methods that peers may call. An instance needs this list. Default: a plain object's own functions. */
  readonly methods?: readonly string[] | undefined;
  /** Handlers that run at one time, for all peers together. Further calls wait. Default: no limit. */
  readonly maxConcurrentCalls?: number | undefined;
  /** Calls that wait to start, for all peers together. Further ones are refused with `UCS_ERR_BUSY`. Default: no limit. */
  readonly maxWaitingCalls?: number | undefined;
  /** For each peer: the memory of its running calls, of their unread arguments or of its unsent answers, from which more wait. Default: 256 MiB. */
  readonly maxCallBytes?: number | undefined;
  /**
   * Whether errors, thrown or returned, travel with their stack, cause and all fields, and not just their
   * name, message and code. Default: only within this process.
   */
  readonly sendStacks?: boolean | undefined;
  /** Runs around each handler. */
  readonly intercept?: ServerInterceptor<Needed> | undefined;
}

/** Connects to a server. Its signal aborts when the client gives the dial up, or the connection has ended. */
export type Dial = (options: { readonly signal: AbortSignal }) => Endpoint | PromiseLike<Endpoint>;

/** What a client's interceptor is told of a call, and passes on. */
export interface ClientCall extends CallOptions {
  /** The method's name. */
  readonly method: string;
  /** What the handler gets as `metadata`. */
  readonly metadata: Readonly<Record<string, string>>;
}

/** Runs around each of a client's calls, which `next` makes. That gives a promise for `call`, and a stream for `stream`. */
export type ClientInterceptor = (
  argument: unknown,
  call: ClientCall,
  next: (argument: unknown, call: ClientCall) => unknown,
) => unknown;

/** Options for `createClient`. */
export interface ClientOptions {
  /** For each call or stream that gives none of its own. Default: no limit. */
  readonly timeoutMs?: number | undefined;
  /** Calls under way at one server. Further ones wait in the client. Default: no limit. */
  readonly maxCallsPerServer?: number | undefined;
  /** Runs around each call and stream. */
  readonly intercept?: ClientInterceptor | undefined;
}

/** One of a client's servers. */
export interface ServerStats {
  /** `"idle"` until it is first dialled, and `"silent"` while it reads nothing that it is sent. */
  readonly state: "idle" | "connecting" | "ready" | "silent" | "draining" | "down";
  /** The client's calls that are under way there. */
  readonly calls: number;
  /** The name of its endpoint, while it has one. */
  readonly peer: string | undefined;
  /** Why its last dial or connection failed, until it is connected again. */
  readonly error: unknown;
}

type Returned<Method> = Method extends (...args: never) => infer Result ? Awaited<Result> : unknown;

/** What a call of this method resolves with. */
export type ResultOf<Method> = Arrived<Returned<Method>>;

/** What a stream of this method yields. */
export type ItemOf<Method> =
  Returned<Method> extends AsyncIterable<infer Item> ? Arrived<Item> : unknown;

/** The methods of `Api` that give one result. One whose result has no type may be either kind. */
export type CallName<Api> = {
  [Name in keyof Api & string]-?: Api[Name] extends (...args: never) => unknown
    ? unknown extends Returned<Api[Name]>
      ? Name
      : [Returned<Api[Name]>] extends [never]
        ? Name
        : [Returned<Api[Name]>] extends [AsyncIterable<unknown>]
          ? never
          : Name
    : unknown extends Api[Name]
      ? Name
      : never;
}[keyof Api & string];

/** The methods of `Api` that give a stream of results. */
export type StreamName<Api> = {
  [Name in keyof Api & string]-?: Api[Name] extends (...args: never) => unknown
    ? unknown extends Returned<Api[Name]>
      ? Name
      : [Returned<Api[Name]>] extends [AsyncIterable<unknown>]
        ? Name
        : never
    : unknown extends Api[Name]
      ? Name
      : never;
}[keyof Api & string];

/** What a caller may give for a parameter: nothing, if the handler needs more of it than arrives. */
type Sendable<Parameter> = Parameter extends unknown
  ? [Received<Parameter>] extends [Parameter]
    ? Parameter
    : never
  : never;

/** What follows the name in `call` and `stream`. The argument may be left out where the method's may. */
export type CallArguments<Method> = Method extends (...args: infer Parameters) => unknown
  ? undefined extends Parameters[0]
    ? [argument?: Sendable<Parameters[0]>, options?: CallOptions]
    : [argument: Sendable<Parameters[0]>, options?: CallOptions]
  : [argument?: unknown, options?: CallOptions];
