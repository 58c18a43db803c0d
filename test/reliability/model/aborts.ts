import type { Simulation } from "../../support/simulation/simulation.js";
import type { Call, Ledger } from "./ledger.js";

export const ABORTED = Symbol("aborted by the test");

/** A signal, and the calls that were given it. */
export class Trigger {
  readonly controller = new AbortController();
  readonly calls = new Map<Call, (() => void) | undefined>();
}

/** Decides which calls get a signal, which of them share one, and when it fires. */
export class Aborts {
  private readonly chance: number;
  private readonly shareChance: number;
  /** Whether it is a send whose worker may have no room for a copy. Its abort then waits for the peer. */
  mayLackRoom: (call: Call) => boolean = () => false;
  private stopped = false;
  private latest: Trigger | undefined = undefined;
  private imposed: Trigger | undefined = undefined;

  constructor(
    private readonly simulation: Simulation,
    private readonly ledger: Ledger,
  ) {
    this.chance = simulation.random.pick([0, 0.1, 0.4]);
    this.shareChance = simulation.random.pick([0, 0.3, 0.7]);
  }

  /** Aborts stop with the other faults. */
  stop(): void {
    this.stopped = true;
  }

  /** Runs `start`, which makes one call, with the trigger that the call is to have, if any. */
  offer(start: (trigger: Trigger | undefined) => void): void {
    const { random } = this.simulation;
    const { imposed, latest } = this;
    if (imposed) return start(imposed);
    if (this.stopped || !random.chance(this.chance)) return start(undefined);
    if (latest && !latest.controller.signal.aborted && random.chance(this.shareChance))
      return start(latest);
    const trigger = new Trigger();
    start(trigger);
    this.latest = trigger;
    this.fireSometime(trigger, 5000);
  }

  /** All the calls that `action` makes get one signal. */
  share(action: () => void): void {
    if (this.imposed) return action();
    const trigger = (this.imposed = new Trigger());
    action();
    this.imposed = undefined;
    this.fireSometime(trigger, 500);
  }

  fire({ controller, calls }: Trigger): void {
    const { simulation, ledger } = this;
    if (controller.signal.aborted) return;
    // It fires for calls that have settled too, since those must have let go of it.
    for (const [call, onAbort] of calls) {
      if (call.state !== "pending") continue;
      ledger.note(`abort ${call.name}`);
      call.signalled = true;
      onAbort?.();
      simulation.clock.after(0.001, () =>
        ledger.check(
          call.state !== "pending" || simulation.anyFrozen || this.mayLackRoom(call),
          `${call.name} outlived its abort`,
        ),
      );
    }
    controller.abort(ABORTED);
  }

  private fireSometime(trigger: Trigger, mostHundredthsOfMs: number): void {
    const { random, clock } = this.simulation;
    const fire = (): void => {
      if (!this.stopped) this.fire(trigger);
    };
    if (random.chance(0.15)) fire();
    else clock.after(random.magnitude(mostHundredthsOfMs) / 100, fire);
  }
}
