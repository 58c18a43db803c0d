import { expect } from "vitest";
import { createClient, RemoteError, serve } from "../../src/rpc.js";
import { describeLanes } from "../support/lanes.js";

/** As `describeLanes`, for the lanes that carry calls. `start` has `b` serve an api to a client on `a`. */
export function describeCalls(title, declare) {
  describeLanes(
    title,
    (lane) => {
      const start = async (api, serveOptions = {}, workerOptions = {}) => {
        const pair = await lane.connect(workerOptions);
        const server = serve(pair.toA, api, serveOptions);
        return { ...pair, server, client: createClient(pair.toB) };
      };
      declare({ ...lane, start });
    },
    (lane) => !lane.native,
  );
}

/** The `RemoteError` that a promise must reject with. */
export async function thrown(promise) {
  const error = await promise.then(
    () => expect.unreachable("it should have rejected"),
    (reason) => reason,
  );
  expect(error).toBeInstanceOf(RemoteError);
  return error;
}

/** A promise with its `open` function. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return Object.assign(opened, { open });
}

export function aborted(signal) {
  return new Promise((resolve) => {
    if (signal.aborted) resolve(signal.reason);
    else signal.addEventListener("abort", () => resolve(signal.reason));
  });
}

export async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

export async function* count(to, each = (index) => index) {
  for (let index = 0; index < to; index++) yield each(index);
}

export const upTo = (length) => Array.from({ length }, (_, index) => index);
