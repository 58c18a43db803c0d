/** One row of results. Times are in microseconds, bandwidths in MiB/s, rates in messages/s. */
export interface Result {
  readonly iterations: number;
  readonly percentileTime: number;
  /** Since the previous row. */
  readonly recent: Averages;
  readonly overall: Averages;
}

export interface Averages {
  readonly time: number;
  readonly bandwidth: number;
  readonly rate: number;
}

export interface MeterOptions {
  readonly iterations: number;
  /** 2 in a ping-pong, whose time is half the round trip and whose rate counts both ways. */
  readonly messagesPerIteration: number;
  readonly messageSize: number;
  readonly percentile: number;
  readonly onProgress?: (result: Result) => void;
  /** Milliseconds. */
  readonly now?: () => number;
}

/** As in native, the percentile is that of the latest iterations. */
const SAMPLE_COUNT = 2048;
const REPORT_INTERVAL_MS = 1000;

// Reading the clock costs as much as sending a small message. So when a whole set of samples takes
// less than FAST_SET_MS, the following iterations are only counted. The last set is always timed.
const FAST_SET_MS = 4;
const UNTIMED_ITERATIONS = 15 * SAMPLE_COUNT;

/** Times one run, from its construction. */
export class Meter {
  private readonly now: () => number;
  private readonly samples = new Float64Array(SAMPLE_COUNT);
  private samplesTaken = 0;
  private done = 0;
  /** The iteration at whose end the clock is read again. */
  private resumeAt = 0;

  private readonly startTime: number;
  private tickTime: number;
  private setStartTime: number;
  private reportTime: number;
  private doneAtReport = 0;

  constructor(private readonly options: MeterOptions) {
    this.now = options.now ?? (() => performance.now());
    this.startTime = this.tickTime = this.setStartTime = this.reportTime = this.now();
  }

  /** Marks the end of an iteration. */
  tick(): void {
    if (++this.done >= this.resumeAt) this.readClock();
  }

  result(time = this.now()): Result {
    const { messagesPerIteration, percentile } = this.options;
    const sorted = this.samples.slice(0, this.samplesTaken).sort();
    const sample = sorted[Math.floor(((sorted.length - 1) * percentile) / 100)] ?? 0;
    const overall = this.averages(this.done, time - this.startTime);
    const sinceReport = this.done - this.doneAtReport;
    return {
      iterations: this.done,
      percentileTime: (sample * 1000) / messagesPerIteration,
      recent: sinceReport > 0 ? this.averages(sinceReport, time - this.reportTime) : overall,
      overall,
    };
  }

  private readClock(): void {
    const time = this.now();
    if (this.done === this.resumeAt) this.setStartTime = time;
    else this.takeSample(time);
    this.tickTime = time;

    if (time - this.reportTime >= REPORT_INTERVAL_MS && this.done < this.options.iterations) {
      this.options.onProgress?.(this.result(time));
      this.reportTime = time;
      this.doneAtReport = this.done;
    }
  }

  private takeSample(time: number): void {
    this.samples[this.samplesTaken++ % SAMPLE_COUNT] = time - this.tickTime;
    if (this.samplesTaken % SAMPLE_COUNT !== 0) return;
    const resumeAt = Math.min(
      this.done + UNTIMED_ITERATIONS,
      this.options.iterations - SAMPLE_COUNT,
    );
    if (time - this.setStartTime < FAST_SET_MS) this.resumeAt = resumeAt;
    this.setStartTime = time;
  }

  private averages(iterations: number, elapsedMs: number): Averages {
    const { messagesPerIteration, messageSize } = this.options;
    const rate = (iterations * messagesPerIteration * 1000) / elapsedMs;
    return { time: 1e6 / rate, bandwidth: (rate * messageSize) / 2 ** 20, rate };
  }
}
