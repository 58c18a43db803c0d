import { optionCheck, type OptionCheck } from "../base/options.js";
import type { RemoteError } from "../protocols/objects/remote-error.js";
import type { AbortOptions } from "../worker/arguments.js";
import type { Endpoint } from "../worker/endpoint.js";

/** What a handler is told of its call, after the argument. */
export interface Call {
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
export type Handlers<Api> = {
  readonly [Name in keyof Api]: Api[Name] extends (...args: infer Parameters) => unknown
    ? (argument: Received<Parameters[0]>, call: Call) => unknown
    : unknown;
};

/** This gives the `call` of an inline method its type. */
export type AnyApi = Readonly<Record<string, (argument: never, call: Call) => unknown>> | object;

/** Options for `call` and `stream`. */
export interface CallOptions extends AbortOptions {
  /** Strings for the handler beside its argument, such as a trace id. */
  readonly metadata?: Readonly<Record<string, string>> | undefined;
}

/** Options for closing a server or a client. */
export interface StopOptions extends AbortOptions {
  /** Aborts the calls under way, and does not wait for them. Aborting a default close does the same. */
  readonly force?: boolean | undefined;
}

/** @internal */
export function stopOptionCheck(call: string): OptionCheck {
  return optionCheck<StopOptions>(call, { force: "flag", signal: "value" });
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
