import { ignore } from "../../../src/base/errors.js";
import type { FrameEvent, Tracer } from "../../../src/protocols/trace.js";
import { silentTracer } from "../../../src/protocols/trace.js";
import { Random } from "../../support/simulation/random.js";
import { createSimulation, type Simulation } from "../../support/simulation/simulation.js";
import { AmTraffic } from "./active-messages.js";
import { Connector } from "./connecting.js";
import { closeEndpoint, closeWorker, flush, flushWorker } from "./endings.js";
import { Faults } from "./faults.js";
import { Ledger } from "./ledger.js";
import { MemoryTraffic } from "./remote-memory.js";
import { randomLink, randomWorkerOptions } from "./settings.js";
import { StreamTraffic } from "./streams.js";
import { TagTraffic } from "./tags.js";
import { Party, World, type Traffic } from "./world.js";

/** Longer than every deadline of the workers, one after another. */
const SETTLE_MS = 10_000;

/** Random calls under faults; then the faults stop, everything must finish, and the workers close. */
class Scenario {
  private readonly connector: Connector;
  private readonly faults: Faults;
  private readonly traffic: readonly Traffic[];
  /** A run leaves some kinds out, so that it meets the others more often. */
  private readonly mix: readonly Traffic[];
  private readonly closeChance: number;

  constructor(private readonly world: World) {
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
  }

  async run(): Promise<void> {
    const { world } = this;
    const { random, ledger, parties } = world;
    for (const name of random.chance(0.7) ? "AB" : "ABC") await this.addParty(name);
    this.connector.connect();
    world.interject = () => random.chance(0.5) && this.step();
    for (let steps = random.between(10, 70); steps > 0; steps--) {
      await this.pause();
      this.step();
    }

    ledger.note("faults stop");
    ledger.abortChance = 0;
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
    for (const party of parties) if (party.undisturbed) this.verifyIdle(party);

    for (const party of parties) closeWorker(world, party, false);
    await this.settle();
    for (const { name } of ledger.overdue(true)) ledger.check(false, `${name} outlived its worker`);
    for (const party of parties) this.verifyReleased(party);
    world.runFinalChecks();
  }

  private async addParty(name: string): Promise<void> {
    const { simulation, random, ledger, unit, parties } = this.world;
    const options = randomWorkerOptions(random, unit);
    const worker = await simulation.createWorker({
      ...options,
      onError: (error) =>
        ledger.check(false, `a handler of ${name} threw ${(error as Error).stack}`),
      onWarning: (warning) => ledger.checkError(name, warning),
    });
    const party = new Party(name, worker);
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

  private step(): void {
    const { world } = this;
    const { random } = world;
    const sides = world.sides.filter(
      (side) => side.endpoint && !world.simulation.threadOf(side.party.worker).frozen,
    );
    const live = sides.filter((side) => !side.ended);
    if (random.chance(live.length > 0 ? 0.02 : 0.2)) return this.connector.connect();
    if (random.chance(0.05)) return this.faults.inject();
    if (sides.length === 0) return;
    const side = random.pick(live.length > 0 && random.chance(0.9) ? live : sides);
    const endpoint = side.endpoint!;
    if (random.chance(this.closeChance)) {
      if (random.chance(0.25)) closeWorker(world, side.party, random.chance(0.3));
      else closeEndpoint(world, side, endpoint, random.chance(0.3));
    } else if (random.chance(0.07)) {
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
    const { requests, fragments } = worker.core.context;
    const { pending, unexpectedMessages, streamBacklogBytes, amBacklogBytes, sendQueueBytes } =
      worker.stats();
    const operations = pending.filter(({ operation }) => !operation.endsWith("Recv")).length;
    const held = { operations, unexpectedMessages, streamBacklogBytes, amBacklogBytes };
    this.expectZeros(`${name}, when idle,`, {
      ...held,
      sendQueueBytes,
      requests: requests.size,
      fragments: fragments.size,
    });
  }

  private verifyReleased({ name, worker }: Party): void {
    const { requests, fragments, peers, regions } = worker.core.context;
    this.expectZeros(`${name}, when closed,`, {
      ...this.world.simulation.resourcesOf(worker),
      requests: requests.size,
      fragments: fragments.size,
      peers: peers.size,
      regions: regions.size,
      expectedLanes: worker.core.wireup.here.expected.size,
      operations: worker.stats().pending.length,
    });
  }

  private expectZeros(who: string, counts: Record<string, number>): void {
    for (const [what, count] of Object.entries(counts))
      if (count !== 0) this.world.ledger.check(false, `${who} still has ${count} ${what}`);
  }
}

function frameTracer(note: (line: string) => void): Tracer {
  const publish = ({ direction, name, length, peer }: FrameEvent): void =>
    note(`    ${direction} ${name} ${length} (${peer})`);
  return { ...silentTracer, frames: { hasSubscribers: true, publish } };
}

/** Runs one seed, and gives the promises that it broke. `log` gets every call, fault and frame. */
export async function runScenario(seed: number, log?: (line: string) => void): Promise<string[]> {
  const dice = new Random(~seed);
  // Large runs reach the sizes at which shared buffers are lent.
  const unit = dice.chance(0.03) ? 32 * 1024 : 128;
  const simulation: Simulation = createSimulation(seed, {
    link: () => randomLink(dice, unit),
    operationsPerSlice: dice.pick([2, 10, 1000]),
    tracer: log && frameTracer((line) => ledger.note(line)),
  });
  const ledger = new Ledger(simulation, log);
  const crash = new Promise<void>((resolve) => {
    simulation.clock.onCrash = (error) => {
      ledger.check(false, `uncaught ${(error as Error).stack}`);
      resolve();
    };
  });
  await Promise.race([new Scenario(new World(simulation, ledger, unit)).run(), crash]);
  simulation.stop();
  return ledger.violations;
}
