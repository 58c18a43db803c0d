import { copy } from "../../base/bytes.js";
import { runSteps, type ReadyQueue, type Steps } from "../../base/ready-queue.js";

/** The most that is copied in one go. Memory that was never touched takes a few ms for this much. */
export const COPY_STEP_BYTES = 1024 * 1024;

/** Fills a list of buffers from the front. */
export class Scatter {
  private index = 0;
  private offset = 0;

  constructor(private readonly targets: readonly Uint8Array[]) {}

  write(source: Uint8Array, start: number, end: number): void {
    for (let target; start < end && (target = this.targets[this.index]);) {
      const length = Math.max(0, Math.min(end - start, target.length - this.offset));
      copy(target, this.offset, source, start, start + length);
      start += length;
      this.offset += length;
      if (this.offset < target.length) continue;
      this.index++;
      this.offset = 0;
    }
  }
}

/**
 * Copies `data` into the caller's buffers, in steps if it is long, and then calls `done`. If the
 * operation settles first, the buffers are not touched again.
 */
export function deliverInto(
  targets: readonly Uint8Array[],
  data: Uint8Array,
  ready: ReadyQueue,
  operation: { readonly settled: boolean; reject(reason: unknown): void },
  done: () => void,
): void {
  const scatter = new Scatter(targets);
  if (data.length <= COPY_STEP_BYTES) {
    scatter.write(data, 0, data.length);
    done();
    return;
  }
  function* steps(): Steps {
    for (let at = 0; at < data.length && !operation.settled; at += COPY_STEP_BYTES) {
      scatter.write(data, at, Math.min(data.length, at + COPY_STEP_BYTES));
      yield COPY_STEP_BYTES;
    }
    done();
  }
  runSteps(ready, steps()).catch((error: unknown) => operation.reject(error));
}
