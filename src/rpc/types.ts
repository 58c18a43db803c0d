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

/** An `Api` whose methods take one argument, and then the call. */
export type Handlers<Api> = {
  readonly [Name in keyof Api]: Api[Name] extends (...args: never) => unknown
    ? (argument: never, call: Call) => unknown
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

/** What a method resolves with. */
export type ResultOf<Method> = Method extends (...args: never) => infer Result
  ? Awaited<Result>
  : unknown;

/** What a streaming method yields. */
export type ItemOf<Method> = ResultOf<Method> extends AsyncIterable<infer Item> ? Item : unknown;

/** The methods of `Api` that give one result. One whose result has no type may be either kind. */
export type CallName<Api> = {
  [Name in keyof Api & string]-?: Api[Name] extends (...args: never) => unknown
    ? unknown extends ResultOf<Api[Name]>
      ? Name
      : [ResultOf<Api[Name]>] extends [never]
        ? Name
        : [ResultOf<Api[Name]>] extends [AsyncIterable<unknown>]
          ? never
          : Name
    : unknown extends Api[Name]
      ? Name
      : never;
}[keyof Api & string];

/** The methods of `Api` that give a stream of results. */
export type StreamName<Api> = {
  [Name in keyof Api & string]-?: Api[Name] extends (...args: never) => unknown
    ? unknown extends ResultOf<Api[Name]>
      ? Name
      : [ResultOf<Api[Name]>] extends [AsyncIterable<unknown>]
        ? Name
        : never
    : unknown extends Api[Name]
      ? Name
      : never;
}[keyof Api & string];

/** What follows the name in `call` and `stream`. The argument may be left out where the method's may. */
export type CallArguments<Method> = Method extends (...args: infer Parameters) => unknown
  ? undefined extends Parameters[0]
    ? [argument?: Parameters[0], options?: CallOptions]
    : [argument: Parameters[0], options?: CallOptions]
  : [argument?: unknown, options?: CallOptions];
