import type { WorkerOptions } from "../../../src/public.js";
import type { LinkOptions } from "../../support/simulation/link.js";
import type { Random } from "../../support/simulation/random.js";

/** No stall that is meant to be harmless comes near any of these. */
const PATIENCE = {
  keepalive: { intervalMs: 1000, timeoutMs: 1000 },
  timeouts: { connectMs: 4000, handshakeMs: 1500, closeMs: 1000 },
};

/** Sizes are multiples of a run's `unit`, so that small runs meet every boundary cheaply. */
function randomWorkerOptions(random: Random, unit: number): WorkerOptions {
  const tight = random.chance(0.5);
  const limit = (most: number): number | undefined =>
    tight && random.chance(0.7) ? random.between(Math.ceil(most / 20), most) : undefined;
  return {
    ...PATIENCE,
    extensions: random.chance(0.75),
    transports: random.chance(0.4)
      ? ["self", "shm", "tcp"]
      : random.chance(0.8)
        ? ["self", "tcp"]
        : ["tcp"],
    rendezvousThreshold: random.pick([0, unit, 4 * unit, 4 * unit, Infinity]),
    tcp: { maxSendFrameBytes: random.pick([unit, unit, 3 * unit, 64 * 1024]) },
    limits: {
      maxMessageBytes: random.chance(0.1) ? 6 * unit : undefined,
      maxUnexpectedBytes: limit(8 * unit),
      maxUnexpectedMessages: tight && random.chance(0.5) ? random.between(1, 6) : undefined,
      maxStreamBacklogBytes: limit(4 * unit),
      maxAmBacklogBytes: limit(8 * unit),
      maxSendQueueBytes: limit(4 * unit),
      maxWorkerBytes: random.chance(0.2) ? random.between(16, 64) * 1024 + 8 * unit : undefined,
    },
  };
}

/** The options of a run's workers. Only ucxjs's own protocol tells a sender the limit on frames. */
export function randomWorkers(random: Random, unit: number, count: number): WorkerOptions[] {
  const workers = Array.from({ length: count }, () => randomWorkerOptions(random, unit));
  return workers.map((options) => {
    if (random.chance(0.8)) return options;
    const untold = workers.filter(({ extensions }) => !extensions || !options.extensions);
    const maxReceiveFrameBytes = Math.max(
      random.pick([unit, 2 * unit, 3 * unit + 1]),
      ...untold.map(({ tcp }) => tcp!.maxSendFrameBytes!),
    );
    return { ...options, tcp: { ...options.tcp, maxReceiveFrameBytes } };
  });
}

export function randomLink(random: Random, unit: number): Partial<LinkOptions> {
  return {
    bufferBytes: random.pick([unit, 4 * unit, 100 * unit]),
    latencyMs: random.pick([0.02, 0.1, 0.5]),
    splitChance: random.pick([0, 0.2, 0.6]),
    batchBytes: random.pick([unit, 64 * 1024]),
    inPlaceBytes: random.pick([unit / 2, 32 * 1024]),
    pieceBytes: random.pick([2 * unit, 1024 * 1024]),
  };
}
