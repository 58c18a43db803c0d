import { UcxError } from "../../../src/public.js";
import type { Simulation } from "../../support/simulation/simulation.js";
import { ABORTED, Aborts, Trigger } from "./aborts.js";
import type { CallerBuffer } from "./contents.js";

/** One call that returned a promise. */
export interface Call {
  readonly name: string;
  state: "pending" | "resolved" | "aborted" | "failed";
  /** Its signal fired while it was pending, however it then ended. */
  signalled: boolean;
  trigger?: Trigger;
}

export interface CallPlan<T> {
  readonly name: string;
  start(signal: AbortSignal | undefined): Promise<T>;
  /** Whether the caller may fail with this error, given what has been done to it. */
  mayFail(error: UcxError): boolean;
  /** It may wait for as long as nobody sends it anything. */
  readonly mayWait?: () => boolean;
  readonly abortable?: boolean;
  /** It always gets a signal, so that `Ledger.cancel` can end it. */
  readonly cancellable?: boolean;
  /** Is reclaimed as soon as the call has settled, after `onValue`. */
  readonly buffer?: CallerBuffer;
  readonly onAbort?: () => void;
  readonly onValue?: (value: T) => void;
}

/** Failures that show a fault in ucxjs itself, since every peer here is honest. */
const NEVER_DUE =
  /malformed data: (?!the last frame is cut short)|ignored its credit|TypeError|RangeError|remote access refused: \d/;

/** Every call of a run and every broken promise. */
export class Ledger {
  readonly violations: string[] = [];
  readonly aborts: Aborts;
  /** Each knows errors that would be never due, but for something that the run has done. */
  readonly excuses: ((error: UcxError) => boolean)[] = [];
  /** Sees every error before it is judged. */
  onError: (error: UcxError) => void = () => undefined;
  private depth = 0;
  private readonly pending = new Map<Call, CallPlan<never>["mayWait"]>();

  constructor(
    private readonly simulation: Simulation,
    private readonly log: ((line: string) => void) | undefined,
  ) {
    this.aborts = new Aborts(simulation, this);
  }

  get logs(): boolean {
    return this.log !== undefined;
  }

  /** Whether a call into ucxjs has yet to return. */
  get midCall(): boolean {
    return this.depth > 0;
  }

  note(line: string): void {
    this.log?.(`${this.simulation.now.toFixed(3)} ${line}`);
  }

  check(holds: boolean, otherwise: string): void {
    if (holds) return;
    this.note(`VIOLATION ${otherwise}`);
    this.violations.push(otherwise);
  }

  checkError(name: string, error: unknown): error is UcxError {
    if (error instanceof UcxError) this.onError(error);
    const proper =
      error instanceof UcxError &&
      (!NEVER_DUE.test(error.message) || this.excuses.some((excuse) => excuse(error)));
    if (!proper) this.check(false, `${name} met ${String(error)}`);
    return proper;
  }

  /** Makes a call, perhaps aborts it at some stage, and judges how it ends. */
  call<T>(plan: CallPlan<T>): Call {
    const call: Call = { name: plan.name, state: "pending", signalled: false };
    if (plan.abortable === false) this.start(call, plan, undefined);
    else
      this.aborts.offer((trigger) =>
        this.start(call, plan, trigger ?? (plan.cancellable ? new Trigger() : undefined)),
      );
    return call;
  }

  /** Aborts a `cancellable` call, and with it any that share its signal. */
  cancel({ state, trigger }: Call): void {
    if (state === "pending") this.aborts.fire(trigger!);
  }

  /** The calls that should have settled by now. */
  overdue(all = false): Call[] {
    return [...this.pending].filter(([, mayWait]) => all || !mayWait?.()).map(([call]) => call);
  }

  private start<T>(call: Call, plan: CallPlan<T>, trigger: Trigger | undefined): void {
    const settle = (state: Call["state"], detail = ""): void => {
      call.state = state;
      this.pending.delete(call);
      this.note(`${call.name} ${state} ${detail}`);
    };
    this.note(call.name);
    this.pending.set(call, plan.mayWait);
    call.trigger = trigger;
    trigger?.calls.set(call, plan.onAbort);
    this.depth++;
    const result = plan.start(trigger?.controller.signal);
    this.depth--;
    result.then(
      (value) => {
        settle("resolved");
        plan.onValue?.(value);
        plan.buffer?.reclaim();
      },
      (error: unknown) => {
        plan.buffer?.reclaim();
        if (error === ABORTED) return settle("aborted");
        settle("failed", (error as Error).message);
        if (this.checkError(call.name, error) && !plan.mayFail(error))
          this.check(false, `${call.name} failed for no reason: ${error.message}`);
      },
    );
  }
}
