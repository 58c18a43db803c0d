import { bindTo, type CaptureContext } from "../../base/context.js";
import type { UcxError } from "../../base/errors.js";
import { afterwards, DONE } from "../../base/operation.js";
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

  traceFrame(event: FrameEvent): void {
    afterwards(() => this.inWorkerContext(() => this.handlers.tracer.frames.publish(event)));
  }

  traceEndpoint(event: EndpointEvent): void {
    const { endpoints } = this.handlers.tracer;
    if (endpoints.hasSubscribers)
      afterwards(() => this.inWorkerContext(() => endpoints.publish(event)));
  }
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | null)?.then === "function";
}
