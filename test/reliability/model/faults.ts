import type { Link } from "../../support/simulation/link.js";
import type { Party, World } from "./world.js";

/** All the pauses of a run together stay far below its shortest deadline. */
const MAX_PAUSE_MS = 40;

/** What the network and the operating system do to the workers. */
export class Faults {
  private readonly repairs: (() => void)[] = [];
  private healed = false;

  constructor(
    private readonly world: World,
    /** Whether faults may cost a connection, or only time. */
    private readonly lasting: boolean,
  ) {
    // Only a trap that is set this early can cut a handshake.
    world.simulation.network.onLink = (link) => {
      if (lasting && !this.healed && world.random.chance(0.06)) this.cutAtSomeByte(link, 300);
    };
  }

  inject(): void {
    const { random, simulation, parties, unit } = this.world;
    const links = simulation.network.links.filter((link) => link.open);
    if (links.length === 0 || random.chance(0.25)) this.freeze(random.pick(parties));
    else if (this.lasting && random.chance(0.5)) this.cutAtSomeByte(random.pick(links), 8 * unit);
    else this.repairSoon(random.pick(random.pick(links).wires).stall());
  }

  heal(): void {
    this.healed = true;
    for (const repair of this.repairs) repair();
    for (const { wires } of this.world.simulation.network.links)
      wires.forEach((wire) => wire.disarm());
  }

  private freeze(party: Party): void {
    const thread = this.world.simulation.threadOf(party.worker);
    this.world.ledger.note(`${party.name} is frozen`);

    thread.freeze();
    this.repairSoon(() => thread.thaw());
  }

  private repairSoon(repair: () => void): void {
    const { simulation, random } = this.world;
    simulation.clock.after(random.magnitude(MAX_PAUSE_MS), repair);
  }

  private cutAtSomeByte(link: Link, within: number): void {
    const { random, ledger, simulation, connections } = this.world;
    random.pick(link.wires).afterBytes(random.between(1, within), () => {
      const silent = !link.client.detectsDeath && random.chance(0.4);
      ledger.note(`a link is ${silent ? "cut without a sign" : "reset"}`);
      for (const connection of connections) {
        const [a, b] = connection.sides.map(({ party }) => simulation.threadOf(party.worker));
        const { from, to } = link;
        if ((a === from.thread && b === to.thread) || (a === to.thread && b === from.thread))
          connection.harms++;
      }
      if (silent) this.repairs.push(link.stall());
      else link.reset();
    });
  }
}
