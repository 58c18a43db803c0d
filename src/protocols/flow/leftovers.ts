import type { MemoryBudget } from "./budget.js";
import { METERED_CHANNELS, NO_AMOUNT, type Amount, type MeteredChannel } from "./flows.js";

/** Says what a departed peer has on one channel, and how much memory of that counts. */
export type ReportLeftover = (amount: Amount, memory: number) => void;

/** What departed peers have sent, and the program has not read. */
export class Leftovers {
  private memory = 0;
  private readonly byChannel = METERED_CHANNELS.map(() => NO_AMOUNT);
  private readonly collected = new FinalizationRegistry<ReportLeftover>((report) =>
    report(NO_AMOUNT, 0),
  );

  /** The lower of the two limits that bound them. */
  readonly limit: { readonly name: string; readonly bytes: number };

  constructor(
    private readonly budget: MemoryBudget,
    maxDepartedBytes: number,
  ) {
    this.limit =
      maxDepartedBytes <= budget.limit
        ? { name: "limits.maxDepartedBytes", bytes: maxDepartedBytes }
        : { name: "limits.maxWorkerBytes", bytes: budget.limit };
  }

  get bytes(): number {
    return this.memory;
  }

  on(channel: MeteredChannel): Amount {
    return this.byChannel[channel] ?? NO_AMOUNT;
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
