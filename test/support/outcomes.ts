import { expect } from "vitest";
import { UcxError } from "../../src/index.js";

/** The `UcxError` that a promise must reject with. */
export async function failure(promise, code?) {
  const error = await promise.then(
    () => expect.unreachable("it should have rejected"),
    (reason) => reason,
  );
  expect(error).toBeInstanceOf(UcxError);
  if (code) expect(`${error.code}: ${error.message}`).toMatch(new RegExp(`^${code}:`));
  return error;
}

/** For a promise that may reject before the test comes to await it, which Node would report. */
export function awaitedLater(promise) {
  promise.catch(() => {});
  return promise;
}

/** A view of a promise that can be read without waiting. */
export function track(promise) {
  const state = { settled: false, promise };
  const settle = () => (state.settled = true);
  promise.then(settle, settle);
  return state;
}

/** Resolves with the first `count` values given to the function that `register` receives. */
export function collect(count, register) {
  const values = [];
  return new Promise<typeof values>((resolve) => {
    register((value) => {
      if (values.push(value) === count) resolve(values);
    });
  });
}
