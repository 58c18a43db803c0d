import type { TagMessage } from "../../../src/public.js";
import { nameOf, type Pattern, type TagMatching } from "./tag-matching.js";
import type { World } from "./world.js";

type Messages = AsyncGenerator<TagMessage, void, undefined>;

/** A loop over `tagMessages`. It may break, be aborted, be ended from outside, or stay to the end. */
export class TagLoop {
  private readonly name: string;
  private left = false;
  /** Cuts the loop's body short. */
  private wake: (() => void) | undefined = undefined;

  constructor(
    private readonly world: World,
    private readonly matching: TagMatching,
    private readonly pattern: Pattern,
  ) {
    this.name = nameOf(pattern, `tagMessages #${world.moment()}`);
  }

  start(): void {
    const { ledger, random, simulation } = this.world;
    const { party, side, tag, mask } = this.pattern;
    ledger.call({
      name: this.name,
      start: (signal) => {
        const messages = (side?.endpoint ?? party.worker).tagMessages(tag, { mask, signal });
        if (random.chance(0.15))
          simulation.clock.after(random.magnitude(3000) / 100, () => this.leave(messages));
        return this.run(messages, signal);
      },
      mayWait: () => !party.closed && !side?.ended,
      mayFail: () => party.forced || (side?.mayFail() ?? false),
      onAbort: () => this.wake?.(),
    });
  }

  private async run(messages: Messages, signal: AbortSignal | undefined): Promise<void> {
    const { world, matching, name, pattern } = this;
    const { random, ledger, simulation } = world;
    const slowChance = random.pick([0, 0.5, 1]);
    for (let wanted = random.pick([1, 3, Infinity]); wanted > 0; wanted--) {
      const taker = matching.taker(pattern, { loop: this });
      let next: IteratorResult<TagMessage>;
      try {
        next = await messages.next();
      } finally {
        taker.until = world.moment();
      }
      if (next.done) {
        const due = this.left || pattern.party.closed || pattern.side?.mayFail() === true;
        return ledger.check(due, `${name} ended for no reason`);
      }
      matching.onMessage(name, taker, next.value);
      if (!signal?.aborted && random.chance(slowChance)) {
        await new Promise<void>((resolve) => {
          this.wake = resolve;
          simulation.clock.after(random.magnitude(5), resolve);
          world.interject();
        });
      } else world.interject();
    }
    await messages.return();
  }

  /** As `Readable.from(messages).destroy()` does, perhaps while a `next()` is pending. */
  private leave(messages: Messages): void {
    const { ledger, simulation, calm } = this.world;
    if (calm) return;
    this.left = true;
    const call = ledger.call({
      name: `${this.name} return`,
      start: () => messages.return(),
      mayFail: () => false,
      mayWait: () => true,
      abortable: false,
    });
    simulation.clock.after(0.001, () =>
      ledger.check(call.state !== "pending" || simulation.anyFrozen, `${call.name} had to wait`),
    );
  }
}
