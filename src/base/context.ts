/** The asynchronous context of one moment, such as the stores of `AsyncLocalStorage`. */
export interface AsyncContext {
  run<A, R>(callback: (argument: A) => R, argument: A): R;
}

export type CaptureContext = () => AsyncContext;

/** For a runtime that keeps no such context. */
export const NO_CONTEXT: AsyncContext = { run: (callback, argument) => callback(argument) };

export function bindTo<A, R>(
  context: AsyncContext,
  callback: (argument: A) => R,
): (argument: A) => R {
  return (argument) => context.run(callback, argument);
}
