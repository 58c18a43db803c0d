import { bindTo, type CaptureContext } from "../../base/context.js";
import { UcxError } from "../../base/errors.js";
import { afterwards, DONE } from "../../base/operation.js";
import type { PendingOperation } from "./pending.js";
import type { EndpointEvent, FrameEvent, Tracer } from "./trace.js";

export interface ReportHandlers {
  readonly captureContext: CaptureContext;
  readonly tracer: Tracer;
  /** Takes what a handler threw. */
  readonly onError: (error: unknown) => void;
  /** Takes trouble that fails no call. */
  readonly onWarning: (warning: UcxError) => void;
}

/**
 * The only way from the protocols to the program's code. A report can arise in the middle of a
 * frame, so it is passed on afterwards, when the program may call whatever it likes.
 */
export class Reporter {
  /** The sends that closes have dropped since the last warning, by the peer's name. */
  private readonly drops = new Map<string, { first: PendingOperation; count: number }>();

  /** Every callback of the program's runs in the context that this gave when it was registered. */
  readonly captureContext: CaptureContext;
  private readonly inWorkerContext: (publish: () => void) => void;

  constructor(private readonly handlers: ReportHandlers) {
    this.captureContext = handlers.captureContext;
    this.inWorkerContext = bindTo(handlers.captureContext(), (publish: () => void) => publish());
  }

  get tracesFrames(): boolean {
    return this.handlers.tracer.frames.hasSubscribers;
  }

  /** Runs a handler, and gives the promise that it returned, if any. Nothing that it throws gets past. */
  call<T>(handler: (argument: T) => unknown, argument: T): Promise<unknown> | undefined {
    const { onError } = this.handlers;
    try {
      const result = handler(argument);
      if (result !== undefined && result !== DONE && isThenable(result))
        return Promise.resolve(result).catch(onError);
    } catch (error) {
      onError(error);
    }
    return undefined;
  }

  warn(warning: UcxError): void {
    afterwards(() => this.handlers.onWarning(warning));
  }

  /** Sends that are dropped together share one warning. */
  warnOfDrop(peer: string, send: PendingOperation): void {
    const known = this.drops.get(peer);
    if (known) {
      known.count++;
      return;
    }
    const drop = { first: send, count: 1 };
    this.drops.set(peer, drop);
    afterwards(() => {
      this.drops.delete(peer);
      this.handlers.onWarning(dropWarning(peer, drop.first, drop.count));
    });
  }

  traceFrame(event: FrameEvent): void {
    afterwards(() => this.inWorkerContext(() => this.handlers.tracer.frames.publish(event)));
  }

  traceEndpoint(event: EndpointEvent): void {
    const { endpoints } = this.handlers.tracer;
    if (endpoints.hasSubscribers)
      afterwards(() => this.inWorkerContext(() => endpoints.publish(event)));
  }
}

function dropWarning(peer: string, first: PendingOperation, count: number): UcxError {
  const { operation, bytes, tag, waitingFor } = first;
  const size = bytes === undefined ? "" : ` of ${bytes} bytes`;
  const send = `${operation}${size}${tag === undefined ? "" : ` with tag ${tag}`}`;
  const what = count === 1 ? `one ${send}` : `${count} sends, the first one ${send}`;
  const message = `${peer}: the close dropped ${what}, which was waiting for ${waitingFor}; await sends before either side closes`;
  return new UcxError("UCS_ERR_CANCELED", message);
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | null)?.then === "function";
}
