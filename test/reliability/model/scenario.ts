import { ignore } from "../../../src/base/errors.js";
import { watchInvariants } from "../../../src/base/invariant.js";
import type { WorkerOptions } from "../../../src/public.js";
import { Random } from "../../support/simulation/random.js";
import { createSimulation, type SimulationOptions } from "../../support/simulation/simulation.js";
import { AmTraffic } from "./active-messages.js";
import { Connector } from "./connecting.js";
import { closeEndpoint, closeWorker, flush, flushWorker } from "./endings.js";
import { Episodes } from "./episodes.js";
import { Faults } from "./faults.js";
import { Ledger } from "./ledger.js";
import { MemoryTraffic } from "./remote-memory.js";
import { randomLink, randomWorkers } from "./settings.js";
import { StreamTraffic } from "./streams.js";
import { TagTraffic } from "./tags.js";
import { frameTracer, meddler } from "./tracing.js";
import { onWarning } from "./warnings.js";
import { Party, World, type Side, type Traffic } from "./world.js";

/** Longer than every deadline of the workers, one after another. */
const SETTLE_MS = 10_000;

/** The simulation reads its `tracer` for each new worker, so each can have its own. */
type Tracing = { tracer?: SimulationOptions["tracer"] };

/** Random calls under faults; then the faults stop, everything must finish, and the workers close. */
class Scenario {
  private readonly connector: Connector;
  private readonly faults: Faults;
  private readonly traffic: readonly Traffic[];
  /** A run leaves some kinds out, so that it meets the others more often. */
  private readonly mix: readonly Traffic[];
  private readonly closeChance: number;
  private readonly episodes: Episodes;

  constructor(
    private readonly world: World,
    private readonly tracing: Tracing,
  ) {
    const { random } = world;
    this.connector = new Connector(world);
    this.faults = new Faults(world, random.chance(0.4));
    this.traffic = [TagTraffic, AmTraffic, StreamTraffic, MemoryTraffic].map(
      (Kind) => new Kind(world),
    );
    this.mix = Array.from({ length: random.between(1, 6) }, () =>
      random.pick([this.traffic[0], ...this.traffic]),
    );
    this.closeChance = random.pick([0, 0.02, 0.05]);
    this.episodes = new Episodes(world, this.connector, this.mix, this.closeChance > 0);
  }

  async run(): Promise<void> {
    const { world } = this;
    const { random, ledger, parties, unit } = world;
    for (const options of randomWorkers(random, unit, random.chance(0.7) ? 2 : 3))
      await this.addParty("ABC"[parties.length], options);
    this.connector.connect();
    world.interject = () => random.chance(0.5) && this.step();
    const total = random.between(10, 55);
    const blockAt = random.chance(0.2) ? random.between(1, total) : undefined;
    for (let steps = total; steps > 0; steps--) {
      await this.pause();
      const blocking = steps === blockAt && this.someIntactSide();
      if (blocking) await this.episodes.block(blocking, () => this.step());
      else this.step();
    }
    const leaving = random.chance(0.15) && this.someIntactSide();
    if (leaving) this.episodes.farewell(leaving);

    ledger.note("faults stop");
    world.calm = true;
    ledger.aborts.stop();
    world.interject = ignore;
    this.faults.heal();
    for (const party of parties) this.traffic[0].drain(party);
    await this.settle();
    for (const side of world.sides) if (side.endpoint) flush(world, side, side.endpoint);
    await this.settle();
    // Handlers that are still working keep later messages waiting.
    await world.simulation.sleep(300);
    await this.settle();
    for (const traffic of this.traffic) traffic.verify();
    this.connector.verify();
    for (const party of parties) if (party.undisturbed) this.verifyIdle(party);

    world.isSettled = true;
    for (const party of parties) closeWorker(world, party, false);
    await this.settle();
    for (const { name } of ledger.overdue(true)) ledger.check(false, `${name} outlived its worker`);
    for (const party of parties) this.verifyReleased(party);
    world.runFinalChecks();
  }

  private async addParty(name: string, options: WorkerOptions): Promise<void> {
    const { world } = this;
    const { simulation, random, ledger, parties } = world;
    const act = (side: Side): void =>
      random.chance(0.7) ? random.pick(this.mix).send(side, side.endpoint!) : world.interject();
    const subscriber = random.chance(0.08) ? meddler(world, name, act) : undefined;
    this.tracing.tracer = frameTracer(world, subscriber);
    const worker = await simulation.createWorker({
      ...options,
      onError: (error) =>
        ledger.check(false, `a handler of ${name} threw ${(error as Error).stack}`),
      onWarning: (warning) => onWarning(world, party, warning),
    });
    const party: Party = new Party(name, worker);
    ledger.note(`${name} has ${JSON.stringify(options)}`);
    parties.push(party);
    await this.connector.open(party);
  }

  private async pause(): Promise<void> {
    const { random, simulation, sides } = this.world;
    const connected = sides.some(({ endpoint }) => endpoint);
    if (connected && random.chance(0.5)) await Promise.resolve();
    else if (simulation.now < 1000 && random.chance(0.01))
      await simulation.sleep(random.between(100, 2500));
    else await simulation.sleep(random.magnitude(400) / 100);
  }

  private someIntactSide(): Side | undefined {
    const { random, sides } = this.world;
    const intact = sides.filter(({ endpoint, connection }) => endpoint && connection.intact);
    return intact.length > 0 ? random.pick(intact) : undefined;
  }

  private step(): void {
    const { world, episodes } = this;
    const { random } = world;
    const sides = world.sides.filter((side) => side.endpoint && !world.isFrozen(side.party));
    const live = sides.filter((side) => !side.ended);
    if (random.chance(live.length > 0 ? 0.02 : 0.2)) return this.connector.connect();
    if (random.chance(0.05)) return this.faults.inject();
    if (sides.length === 0) return;
    const side = random.pick(live.length > 0 && random.chance(0.9) ? live : sides);
    const endpoint = side.endpoint!;
    if (random.chance(this.closeChance)) episodes.close(side, 0.3);
    else if (random.chance(0.015)) episodes.burst(side);
    else if (random.chance(0.02)) episodes.shareSignal(side);
    else if (random.chance(0.07)) {
      // Only a cut straight after a flush shows whether it spoke too soon.
      const cut = (): void => closeEndpoint(world, side, endpoint, true);
      flush(world, side, endpoint, random.chance(this.closeChance * 6) ? cut : undefined);
    } else if (random.chance(0.01)) flushWorker(world, side.party);
    else random.pick(this.mix).act(side, endpoint);
  }

  private async settle(): Promise<void> {
    const { simulation, ledger, parties } = this.world;
    const deadline = simulation.now + SETTLE_MS;
    let pause = 10;
    do {
      // Endpoints can still appear, and each has a stream to read.
      for (const traffic of this.traffic.slice(1)) parties.forEach((party) => traffic.drain(party));
      await simulation.sleep((pause *= 2));
    } while (ledger.overdue().length > 0 && simulation.now < deadline);
    if (ledger.overdue().length === 0) return;
    for (const { name, worker } of parties)
      ledger.note(
        `${name} is left with ${JSON.stringify(worker.stats().pending, ["peer", "operation", "waitingFor", "bytes"])}`,
      );
    for (const { name } of ledger.overdue()) ledger.check(false, `${name} hangs`);
  }

  /** With everything consumed, a worker holds nothing but the receives that wait for more. */
  private verifyIdle({ name, worker }: Party): void {
    const { peers, tables } = worker.parts.protocols;
    const { pending, unexpectedMessages, streamBacklogBytes, amBacklogBytes, sendQueueBytes } =
      worker.stats();
    const operations = pending.filter(
      ({ operation }) => !/Recv$|^tagMessages$/.test(operation),
    ).length;
    const held = { operations, unexpectedMessages, streamBacklogBytes, amBacklogBytes };
    this.expectZeros(`${name}, when idle,`, {
      ...held,
      sendQueueBytes,
      requests: peers.requests.size,
      fragments: tables.fragments.size,
    });
  }

  private verifyReleased({ name, worker }: Party): void {
    const { peers, tables, rma } = worker.parts.protocols;
    this.expectZeros(`${name}, when closed,`, {
      ...this.world.simulation.resourcesOf(worker),
      requests: peers.requests.size,
      fragments: tables.fragments.size,
      peers: peers.all().length,
      regions: rma.regions.all.size,
      expectedLanes: worker.parts.wireup.here.expected.size,
      operations: worker.stats().pending.length,
    });
  }

  private expectZeros(who: string, counts: Record<string, number>): void {
    for (const [what, count] of Object.entries(counts))
      if (count !== 0) this.world.ledger.check(false, `${who} still has ${count} ${what}`);
  }
}

/** Runs one seed, and gives the promises that it broke. `log` gets every call, fault and frame. */
export async function runScenario(seed: number, log?: (line: string) => void): Promise<string[]> {
  const dice = new Random(~seed);
  // Large runs reach the sizes at which shared buffers are lent.
  const unit = dice.chance(0.03) ? 32 * 1024 : 128;
  const options: SimulationOptions & Tracing = {
    link: () => randomLink(dice, unit),
    operationsPerSlice: dice.pick([2, 10, 1000]),
  };
  const simulation = createSimulation(seed, options);
  const ledger = new Ledger(simulation, log);
  watchInvariants((what) => ledger.check(false, `invariant: ${what}`));
  const crash = new Promise<void>((resolve) => {
    simulation.clock.onCrash = (error) => {
      ledger.check(false, `uncaught ${(error as Error).stack}`);
      resolve();
    };
  });
  await Promise.race([new Scenario(new World(simulation, ledger, unit), options).run(), crash]);
  simulation.stop();
  return ledger.violations;
}
