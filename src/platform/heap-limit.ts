import { totalmem } from "node:os";
import { getHeapStatistics } from "node:v8";
import { resourceLimits } from "node:worker_threads";

const MIB = 2 ** 20;
/** The young generation is this many times its semi-space, whose size V8 rounds up to a power of two. */
const SEMI_SPACES = 3;

/**
 * How much this thread's heap can hold for long. V8 tells only the sum of its two generations, and the
 * young one, which keeps nothing, can be the larger. So the split is worked out from what has set it.
 */
export function oldGenerationBytes(): number {
  const total = getHeapStatistics().heap_size_limit;
  const old = oldSpaceByPercentage() ?? flag("max-old-space-size");
  if (old !== undefined) return Math.min(total, old * MIB);
  // A thread that has its own `execArgv` does not see the process's flags, which override its limits.
  const { maxOldGenerationSizeMb = Infinity, maxYoungGenerationSizeMb = 0 } = { ...resourceLimits };
  const semiSpace = flag("max-semi-space-size") ?? maxYoungGenerationSizeMb / SEMI_SPACES;
  const young = SEMI_SPACES * 2 ** Math.ceil(Math.log2(semiSpace)) * MIB;
  return Math.min(young < total ? total - young : total, maxOldGenerationSizeMb * MIB);
}

function oldSpaceByPercentage(): number | undefined {
  const percentage = flag("max-old-space-size-percentage");
  if (percentage === undefined) return undefined;
  return (Math.min(totalmem(), process.constrainedMemory() || Infinity) / MIB) * (percentage / 100);
}

/** The last value of a numeric flag. Zero stands for V8's default. */
function flag(name: string): number | undefined {
  const flags = [process.env.NODE_OPTIONS ?? "", ...process.execArgv]
    .join(" ")
    .replaceAll("_", "-");
  const values = [...flags.matchAll(new RegExp(`(?:^|[\\s"])--?${name}[=\\s]"?([\\d.]+)`, "g"))];
  return Number(values.at(-1)?.[1]) || undefined;
}
