import type { Connector } from "./connecting.js";
import { closeEndpoint, closeWorker, flush } from "./endings.js";
import type { Side, Traffic, World } from "./world.js";

/** Calls in sequences that matter, and that chance alone would hardly ever make. */
export class Episodes {
  constructor(
    private readonly world: World,
    private readonly connector: Connector,
    private readonly mix: readonly Traffic[],
    /** Whether this run closes anything before its end. */
    private readonly closes: boolean,
  ) {}

  /** Closes the worker or the endpoint. Either side may then dial again, before or after the end. */
  close(side: Side, forceChance: number): void {
    const { world } = this;
    const { random } = world;
    const endpoint = side.endpoint!;
    if (random.chance(0.25)) return closeWorker(world, side.party, random.chance(forceChance));
    closeEndpoint(world, side, endpoint, random.chance(forceChance));
    if (random.chance(0.5)) return;
    const dialler = random.chance(0.6) ? side : side.other;
    const redial = (): void => void (world.calm || this.connector.redial(dialler));
    if (random.chance(0.6)) world.soon(redial);
    else void (dialler.endpoint ?? endpoint).closed.then(redial);
  }

  /** Large sends, with a flush or a close straight behind them. */
  burst(side: Side): void {
    const { world } = this;
    this.sendLarge(side, 6);
    if (this.closes && world.random.chance(0.4)) this.close(side, 0);
    else flush(world, side, side.endpoint!);
  }

  /** Large sends as a worker's last words. */
  farewell(side: Side): void {
    this.sendLarge(side, 12);
    closeWorker(this.world, side.party, false);
  }

  /** A few calls, and perhaps a close, under one signal. The peer first gives them something to take. */
  shareSignal(side: Side): void {
    const { world } = this;
    const { random, ledger } = world;
    const { other } = side;
    const traffic = random.pick(this.mix);
    const calls = (): void => {
      for (let left = random.between(1, 3); left > 0; left--) traffic.act(side, side.endpoint!);
      if (this.closes && random.chance(0.5)) this.close(side, 0);
    };
    if (other.endpoint && !world.isFrozen(other.party)) traffic.send(other, other.endpoint);
    world.soon(() => world.calm || ledger.aborts.share(calls));
  }

  /**
   * The side's thread blocks for longer than a closing peer lingers, and then sends before it has
   * read. That is no harm, since it is shorter than every deadline; but two in a row would not be.
   */
  async block(side: Side, meanwhile: () => void): Promise<void> {
    const { world } = this;
    const { random, simulation, ledger } = world;
    const { party, other } = side;
    const thread = simulation.threadOf(party.worker);
    const thawing = simulation.sleep(random.between(400, 700));
    ledger.note(`${party.name} blocks`);
    thread.freeze();
    for (let steps = random.between(0, 3); steps > 0; steps--) {
      meanwhile();
      await simulation.sleep(random.magnitude(20));
    }
    if (this.closes && other.endpoint && other.party !== party && random.chance(0.7))
      this.close(other, 0.1);
    await thawing;
    ledger.note(`${party.name} goes on`);
    thread.thaw();
    for (let sends = random.between(1, 3); sends > 0; sends--)
      random.pick(this.mix).send(side, side.endpoint!);
    if (this.closes && random.chance(0.5)) world.soon(() => world.calm || this.close(side, 0));
  }

  private sendLarge(side: Side, most: number): void {
    const { world } = this;
    const { random } = world;
    const { party } = side.other;
    const toHandler = !party.closed && !world.isFrozen(party) && random.chance(0.7);
    const kinds = this.mix.filter((traffic) => traffic.burst);
    if (kinds.length > 0)
      random.pick(kinds).burst!(side, side.endpoint!, random.between(2, most), toHandler);
  }
}
