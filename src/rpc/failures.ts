// The errors of calls. What the program's handlers and sources throw goes to the caller, or else to `onError`.

import { malformed, UcxError } from "../base/errors.js";
import { afterwards } from "../base/operation.js";
import { show } from "../base/text.js";
import { encodeParcel } from "../protocols/objects/encode.js";
import { DELIBERATE, partsOf, THROWN, type ErrorParts } from "../protocols/objects/errors.js";
import { define, objectOf, type Fields } from "../protocols/objects/fields.js";
import { Preparation } from "../protocols/objects/prepare.js";
import { RemoteError } from "../protocols/objects/remote-error.js";
import type { Peer } from "../protocols/peer/peer.js";
import { Outbound } from "./outbound.js";

/** How far a chain of causes is followed. It may be a circle. */
const MAX_CAUSES = 8;
export const MAX_NAME_SHOWN = 100;

export const CLOSED_BY_FORCE = "the server was closed by force";

const refusals = new WeakMap<Peer, UcxError>();

/** Whether it tells of a handler that has failed, and was not just cut short. */
export function isHandlersOwn(error: unknown): boolean {
  return error instanceof RemoteError && error.message !== CLOSED_BY_FORCE;
}

/** Gives it to the worker's `onError`. */
export function reportError({ host }: Peer, error: unknown): void {
  const fail = (): never => {
    throw error;
  };
  afterwards(() => void host.reporter.call(fail, undefined));
}

/** Whether an error says no more than that its call was ended, for `reason`. */
export function isEchoOf(reason: unknown, error: unknown): boolean {
  try {
    for (let left = MAX_CAUSES; left > 0; left--) {
      if (error === reason && reason !== undefined) return true;
      if (typeof error !== "object" || error === null) break;
      const { name, code, cause } = error as Fields;
      if (name === "AbortError" || code === "ERR_STREAM_PREMATURE_CLOSE") return true;
      error = cause;
    }
  } catch {
    // A getter that throws is no echo.
  }
  return false;
}

function partsOfThrown(thrown: unknown, whole: boolean): ErrorParts {
  if (typeof thrown === "object" && thrown !== null) return partsOf(thrown, whole);
  return [THROWN, { message: typeof thrown === "function" ? "a function" : String(thrown) }, {}];
}

/**
 * Any value can be thrown, and arrives as a `RemoteError`. A field that cannot be sent is left out, as
 * the rest says more than a complaint would. `onLoss` hears of it if the field was meant for the caller.
 */
export function packError(
  thrown: unknown,
  whole: boolean,
  onLoss?: (error: unknown) => void,
): Outbound {
  const rules = { inCall: true, briefErrors: !whole };
  const [kind, hidden, listed] = partsOfThrown(thrown, whole);
  const canTravel = (key: string, value: unknown): boolean => {
    if (key === "name" || key === "message" || key === "stack") return typeof value === "string";
    try {
      new Preparation(rules).copyError([kind, {}, objectOf([key], [value])]);
      return true;
    } catch (error) {
      if (kind === DELIBERATE) onLoss?.(error);
      return false;
    }
  };
  const sift = (fields: Fields): Fields => {
    const keys = Object.keys(fields).filter((key) => canTravel(key, fields[key]));
    const values = keys.map((key) => fields[key]);
    return objectOf(keys, values);
  };
  const preparation = new Preparation(rules);
  const parts: ErrorParts = [
    kind === DELIBERATE ? kind : THROWN,
    { name: "Error", ...sift(hidden) },
    sift(listed),
  ];
  return new Outbound(encodeParcel(preparation.copyError(parts), preparation));
}

export function nameOfCall(method: string): string {
  return `call ${show(method.slice(0, MAX_NAME_SHOWN))}`;
}

/** A failure of ours, as one that names its call. Any other error is the program's, and stays as it is. */
export function inCall(method: string, error: unknown): unknown {
  if (!(error instanceof UcxError)) return error;
  const { code, message, length } = error;
  return new UcxError(code, `${nameOfCall(method)}: ${message}`, { cause: error, length });
}

/** Its message and fields are the handler's, so the call is named in its stack. */
export function asRemoteError(value: unknown, method: string, { name }: Peer): RemoteError {
  if (!(value instanceof RemoteError)) throw malformed("a call failed without an error");
  define(value, "stack", `${value.stack}\n    at ${nameOfCall(method)} (${name})`, false);
  if (!("method" in value)) define(value, "method", method, false);
  return value;
}

/** One for each peer, so that it can be recognised as a cause. */
export function notServing(peer: Peer): UcxError {
  const message = `${peer.name}: its server has closed, and the call did not run`;
  const error = refusals.get(peer) ?? new UcxError("UCS_ERR_REJECTED", message);
  refusals.set(peer, error);
  return error;
}

/** Whether an error says no more than that a call or a send to this peer found it leaving. */
export function isEchoOfLeaving(peer: Peer, error: unknown): boolean {
  return isEchoOf(peer.lifecycle.refusal, error) || isEchoOf(refusals.get(peer), error);
}

export function clientClosed(): UcxError {
  return new UcxError("UCS_ERR_CANCELED", "the client is closed");
}
