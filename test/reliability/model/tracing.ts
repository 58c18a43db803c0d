import { silentTracer, type Tracer } from "../../../src/protocols/peer/trace.js";
import type { FrameEvent } from "../../../src/public.js";
import type { Side, World } from "./world.js";

/** Each call makes more frames, so a subscriber has to stop somewhere. */
const MAX_CALLS = 6;

type Subscriber = (event: FrameEvent) => void;

/** A subscriber that makes calls on the very endpoint whose frame it is shown. */
export function meddler(world: World, partyName: string, act: (side: Side) => void): Subscriber {
  const { random, ledger } = world;
  let calls = 0;
  return ({ peer }) => {
    if (world.calm || calls === MAX_CALLS || !random.chance(0.1)) return;
    const sides = world.sides.filter(
      ({ party, endpoint }) => party.name === partyName && endpoint?.name === peer,
    );
    if (sides.length === 0) return;
    calls++;
    ledger.note(`${partyName} acts on a frame event`);
    ledger.check(!ledger.midCall, `${partyName} got a frame event in the middle of a call`);
    act(random.pick(sides));
  };
}

/** The tracer for one worker. Tracing can change a worker's paths, so most have none unless logged. */
export function frameTracer(world: World, subscriber: Subscriber | undefined): Tracer | undefined {
  const { ledger } = world;
  if (!subscriber && !ledger.logs) return undefined;
  const publish = (event: FrameEvent): void => {
    ledger.note(`    ${event.direction} ${event.name} ${event.length} (${event.peer})`);
    subscriber?.(event);
  };
  return { ...silentTracer, frames: { hasSubscribers: true, publish } };
}
