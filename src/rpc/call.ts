// A handler's second argument.

import type { Endpoint } from "../worker/endpoint.js";
import type { Call } from "./types.js";

type Signals = Pick<Call, "signal" | "draining">;
type Fields = Record<string | symbol, unknown>;

const UNMADE = Symbol("made when it is read");

/**
 * A signal costs about as much as a whole call, so it is made only if it is read. A spread would lose
 * a getter of a class, and getters of the object's own cost five times what this proxy does.
 */
class SignalMaker implements ProxyHandler<Fields> {
  constructor(private readonly signals: Signals) {}

  get(fields: Fields, key: string | symbol): unknown {
    const value = fields[key];
    return value === UNMADE ? (fields[key] = this.signals[key as keyof Signals]) : value;
  }

  getOwnPropertyDescriptor(fields: Fields, key: string | symbol): PropertyDescriptor | undefined {
    this.get(fields, key);
    return Reflect.getOwnPropertyDescriptor(fields, key);
  }
}

export function createCall(
  signals: Signals,
  method: string,
  endpoint: Endpoint,
  metadata: Record<string, string>,
  deadline: number | undefined,
): Call {
  const fields = { method, endpoint, metadata, deadline, signal: UNMADE, draining: UNMADE };
  return new Proxy<Fields>(fields, new SignalMaker(signals)) as unknown as Call;
}
