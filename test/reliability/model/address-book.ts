import type { Connection, Party, Side } from "./world.js";

interface Entry {
  readonly dialler: Side;
  /** The n-th dial from one worker pairs with the n-th from the other. */
  readonly serial: number;
  /** Both sides dialled, so a greeting for it may yet turn up at any time. */
  crossed: boolean;
}

/** The connections by address, and which of them a dial or an inbound endpoint belongs to. */
export class AddressBook {
  private entries: Entry[] = [];
  private readonly dials = new Map<string, number>();

  /**
   * An inbound endpoint says only which worker it is from, so every earlier dial must be done with.
   * In UCX's protocol a side is not told that its partner has closed, so only one side dials again.
   */
  mayDial(party: Party, peer: Party): boolean {
    const peerHasDialled = this.dials.has(keyOf(peer, party));
    return this.between(party, peer).every(
      ({ dialler: { connection, ready, other }, crossed }) =>
        ready &&
        other.ready &&
        !crossed &&
        !connection.replaced &&
        !(connection.native && peerHasDialled),
    );
  }

  /** Notes a dial that makes a new connection, and gives the earlier side that it pairs with. */
  addDial(dialler: Side): Side | undefined {
    const { party, other } = dialler;
    const key = keyOf(party, other.party);
    const serial = this.dials.get(key) ?? 0;
    const partner = this.between(party, other.party).find((entry) => entry.serial === serial);
    this.dials.set(key, serial + 1);
    this.entries.push({ dialler, serial, crossed: false });
    if (serial > 0 && dialler.connection.native) this.entangle(party, other.party);
    return partner?.dialler.other;
  }

  /** Notes that the other side of a first connection dials too, unless it has dialled already. */
  addAnswer(side: Side): boolean {
    const key = keyOf(side.party, side.other.party);
    if (this.dials.has(key)) return false;
    this.dials.set(key, 1);
    this.between(side.party, side.other.party)[0].crossed = !side.endpoint;
    return true;
  }

  /** Its dial gave an earlier endpoint, so there is no such connection. */
  forget(connection: Connection): void {
    this.entries = this.entries.filter(({ dialler }) => dialler.connection !== connection);
  }

  latestSide(party: Party, peer: Party): Side | undefined {
    const dialler = this.between(party, peer).at(-1)?.dialler;
    return dialler?.party === party ? dialler : dialler?.other;
  }

  /** A native lane does not say which endpoint it is for, and can take the wrong one down with it. */
  private entangle(a: Party, b: Party): void {
    for (const { dialler } of this.between(a, b)) {
      dialler.connection.entangled = true;
      dialler.connection.harms++;
    }
  }

  private between(a: Party, b: Party): Entry[] {
    return this.entries.filter(
      ({ dialler: { party, other } }) =>
        (party === a && other.party === b) || (party === b && other.party === a),
    );
  }
}

function keyOf(from: Party, to: Party): string {
  return `${from.name} to ${to.name}`;
}
