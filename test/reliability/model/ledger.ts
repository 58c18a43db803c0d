import { UcxError } from "../../../src/base/errors.js";
import type { Simulation } from "../../support/simulation/simulation.js";
import type { CallerBuffer } from "./contents.js";

const ABORTED = Symbol("aborted by the test");

/** One call that returned a promise. */
export interface Call {
  readonly name: string;
  state: "pending" | "resolved" | "aborted" | "failed";
}

export interface CallPlan<T> {
  readonly name: string;
  start(signal: AbortSignal | undefined): Promise<T>;
  /** Whether the caller may fail with this error, given what has been done to it. */
  mayFail(error: UcxError): boolean;
  /** It may wait for as long as nobody sends it anything. */
  readonly mayWait?: () => boolean;
  readonly abortable?: boolean;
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
  /** Aborts stop with the other faults. */
  abortChance: number;
  private readonly pending = new Map<Call, CallPlan<never>["mayWait"]>();

  constructor(
    private readonly simulation: Simulation,
    private readonly log: ((line: string) => void) | undefined,
  ) {
    this.abortChance = simulation.random.pick([0, 0.1, 0.4]);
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
    const proper = error instanceof UcxError && !NEVER_DUE.test(error.message);
    if (!proper) this.check(false, `${name} met ${String(error)}`);
    return proper;
  }

  /** Makes a call, perhaps aborts it at some stage, and judges how it ends. */
  call<T>(plan: CallPlan<T>): Call {
    const call: Call = { name: plan.name, state: "pending" };
    const controller =
      plan.abortable !== false && this.simulation.random.chance(this.abortChance)
        ? new AbortController()
        : undefined;
    const settle = (state: Call["state"], detail = ""): void => {
      call.state = state;
      this.pending.delete(call);
      this.note(`${call.name} ${state} ${detail}`);
    };
    this.note(call.name);
    this.pending.set(call, plan.mayWait);
    plan.start(controller?.signal).then(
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
    if (controller) this.abortSometime(call, controller, plan.onAbort);
    return call;
  }

  /** The calls that should have settled by now. */
  overdue(all = false): Call[] {
    return [...this.pending].filter(([, mayWait]) => all || !mayWait?.()).map(([call]) => call);
  }

  private abortSometime(call: Call, controller: AbortController, onAbort?: () => void): void {
    const { random, clock } = this.simulation;
    const abort = (): void => {
      if (call.state !== "pending" || this.abortChance === 0) return;
      this.note(`abort ${call.name}`);
      onAbort?.();
      controller.abort(ABORTED);
      clock.after(0.001, () =>
        this.check(
          call.state !== "pending" || this.simulation.anyFrozen,
          `${call.name} outlived its abort`,
        ),
      );
    };
    if (random.chance(0.15)) abort();
    else clock.after(random.magnitude(5000) / 100, abort);
  }
}
