import type { TagMessage } from "../../../src/public.js";
import { nameOf, type Pattern, type TagMatching } from "./tag-matching.js";
import type { Side, World } from "./world.js";

/** One peer's messages for which a handler's promise is pending. */
interface Load {
  messages: number;
  bytes: number;
}

/** Registers an `onTag` handler that is quick, slow, or now one and now the other. Gives its stop. */
export function startHandler(world: World, matching: TagMatching, pattern: Pattern): () => void {
  const { random, ledger, simulation } = world;
  const { party, side, tag, mask } = pattern;
  const standing = matching.handler(pattern);
  const name = nameOf(pattern, `onTag #${standing.since}`);
  const slowChance = random.pick([0, 0.3, 1]);
  const loads = new Map<Side, Load>();

  const handler = (received: TagMessage): Promise<void> | undefined => {
    const taker = matching.taker(pattern, { handler: standing });
    const from = matching.onMessage(name, taker, received)?.shipment.from;
    world.interject();
    // Where one sender can appear as two peers, each has limits of its own.
    if (!from || from.connection.mayBeAnonymous) return work(undefined, 0);
    const load = loads.get(from) ?? { messages: 0, bytes: 0 };
    const { maxUnexpectedMessages, maxUnexpectedBytes } = party.settings.limits;
    loads.set(from, load);
    ledger.check(
      load.messages < maxUnexpectedMessages && load.bytes < maxUnexpectedBytes,
      `${name} was called while its promises were at the limit`,
    );
    return work(load, received.length);
  };

  const work = (load: Load = { messages: 0, bytes: 0 }, bytes: number) => {
    if (!random.chance(slowChance)) return undefined;
    load.messages++;
    load.bytes += bytes;
    return simulation.sleep(random.magnitude(5)).then(() => {
      load.messages--;
      load.bytes -= bytes;
    });
  };

  ledger.note(name);
  const stop = (side?.endpoint ?? party.worker).onTag(tag, handler, { mask });
  return () => {
    ledger.note(`${name} is stopped`);
    standing.until = Math.min(standing.until, world.moment());
    stop();
  };
}
