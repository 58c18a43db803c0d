import type { MemoryBudget } from "./budget.js";
import { METERED_CHANNELS, type Amount, type MeteredChannel } from "./flows.js";

const NOTHING: Amount = { bytes: 0, messages: 0 };

/** Says what a departed peer has on one channel, and how much memory of that counts. */
export type ReportLeftover = (amount: Amount, memory: number) => void;

/** What departed peers have sent, and the program has not read. */
export class Leftovers {
  private memory = 0;
  private readonly byChannel = METERED_CHANNELS.map(() => NOTHING);
  private readonly collected = new FinalizationRegistry<ReportLeftover>((report) =>
    report(NOTHING, 0),
  );

  constructor(private readonly budget: MemoryBudget) {}

  get bytes(): number {
    return this.memory;
  }

  on(channel: MeteredChannel): Amount {
    return this.byChannel[channel] ?? NOTHING;
  }

  /** Once `window` has been collected, it has nothing. */
  track(window: object, channel: MeteredChannel): ReportLeftover {
    const report = this.reporterFor(channel);
    this.collected.register(window, report);
    return report;
  }

  private reporterFor(channel: MeteredChannel): ReportLeftover {
    let last = { bytes: 0, messages: 0, memory: 0 };
    return ({ bytes, messages }, memory) => {
      const all = this.on(channel);
      const rise = memory - last.memory;
      this.byChannel[channel] = {
        bytes: all.bytes + bytes - last.bytes,
        messages: all.messages + messages - last.messages,
      };
      last = { bytes, messages, memory };
      this.memory += rise;
      this.budget.add(rise);
    };
  }
}
