import type { Endpoint } from "../../../src/public.js";
import { same, someContent, startsWith } from "./contents.js";
import type { Call } from "./ledger.js";
import { isOwed, isOwedByCleanEnds, ship, type Shipment } from "./shipments.js";
import type { Party, Side, Traffic, World } from "./world.js";

interface Write {
  readonly shipment: Shipment;
  readonly content: Uint8Array;
}

/** One direction of a connection's stream. */
class Flow {
  readonly writes: Write[] = [];
  /** What each read got, in the order they were made. */
  readonly reads: Uint8Array[] = [];
  /** Reads of a fixed length, which may wait for bytes that never come. */
  readonly waiting: Call[] = [];
}

/** A stream is its sends in order, each aborted one either whole or absent, and cut only at the end. */
export class StreamTraffic implements Traffic {
  private readonly flows = new Map<Side, Flow>();
  private readonly drained = new Set<Side>();

  constructor(private readonly world: World) {}

  act(side: Side, endpoint: Endpoint): void {
    const { world } = this;
    if (world.random.chance(0.55)) this.send(side, endpoint);
    else this.read(side, endpoint, world.random.chance(0.6) ? world.someLength() : undefined);
  }

  send(side: Side, endpoint: Endpoint): void {
    const { world } = this;
    const content = someContent(world.random, world.someLength());
    const buffer = world.source(content);
    const name = `${side.name} streamSend of ${content.length}`;
    const start = (signal?: AbortSignal) => endpoint.streamSend(buffer.data, { signal });
    const shipment = ship(world, side, { eager: true }, { name, start, buffer });
    this.flowTo(side.other).writes.push({ shipment, content });
  }

  drain(party: Party): void {
    for (const side of party.sides) {
      const { endpoint } = side;
      if (!endpoint || this.drained.has(side) || !this.flows.has(side)) continue;
      const again = (): void => this.read(side, endpoint, undefined, again);
      this.drained.add(side);
      for (const call of [...this.flowTo(side).waiting].reverse()) this.world.ledger.cancel(call);
      again();
    }
  }

  verify(): void {
    const { ledger } = this.world;
    for (const [side, { writes, reads }] of this.flows) {
      const { replaced, mayBeAnonymous, native } = side.connection;
      const bytes = Buffer.concat(reads);
      // In UCX's protocol a worker confirms, and drops, stream bytes for an endpoint that it has closed.
      const complete = this.drained.has(side) && !replaced && !(mayBeAnonymous && side.closedHere);
      const complaint = `${side.name} did not read what was written to it`;
      if (!explains(writes, bytes, (shipment) => complete && isOwed(shipment)))
        ledger.check(false, complaint);
      else if (complete && !side.party.closed && !(native && side.closedHere) && side.ended) {
        const whole = explains(writes, bytes, isOwedByCleanEnds);
        ledger.check(whole, `${complaint}, though both ends were clean`);
      }
      if (bytes.length === writes.reduce((total, { content }) => total + content.length, 0))
        for (const { shipment, content } of writes) shipment.arrived = content.length > 0;
    }
  }

  private flowTo(side: Side): Flow {
    const flow = this.flows.get(side) ?? new Flow();
    this.flows.set(side, flow);
    return flow;
  }

  private read(
    side: Side,
    endpoint: Endpoint,
    length: number | undefined,
    then?: () => void,
  ): void {
    const { world } = this;
    const { ledger } = world;
    const { reads, waiting } = this.flowTo(side);
    const slot = reads.push(new Uint8Array()) - 1;
    const name = `${side.name} streamRecv #${slot} of ${length}`;
    const buffer =
      length !== undefined && world.random.chance(0.5) ? world.target(name, length) : undefined;
    const tooLong = !buffer && (length ?? 0) > side.party.settings.limits.maxMessageBytes;
    const call = ledger.call({
      name,
      buffer,
      start: (signal) => endpoint.streamRecv({ length, into: buffer?.data, signal }),
      cancellable: length !== undefined,
      mayWait: () => !side.ended,
      mayFail: () => tooLong || side.mayFail(),
      onValue(data) {
        if (data === null) ledger.check(side.mayFail(), `${name} met an end that nobody made`);
        if (!data) return;
        ledger.check(
          data.length === (length ?? Math.max(1, data.length)),
          `${name} got ${data.length} bytes`,
        );
        reads[slot] = Buffer.from(data);
        world.checkReceived(name, data, reads[slot], buffer);
        then?.();
      },
    });
    if (length !== undefined) waiting.push(call);
  }
}

/** Whether `bytes` can have come from `writes`, with all that is `owed`. */
function explains(
  writes: readonly Write[],
  bytes: Uint8Array,
  owed: (shipment: Shipment) => boolean,
): boolean {
  const mayLack = ({ shipment, content }: Write): boolean =>
    content.length === 0 || !owed(shipment);
  if (writes.length === 0) return bytes.length === 0;
  if (bytes.length === 0) return writes.every(mayLack);
  const [first, ...later] = writes;
  const { shipment, content } = first;
  if (shipment.call.state !== "resolved" && mayLack(first) && explains(later, bytes, owed))
    return true;
  if (bytes.length < content.length) return startsWith(content, bytes) && writes.every(mayLack);
  return (
    same(bytes.subarray(0, content.length), content) &&
    explains(later, bytes.subarray(content.length), owed)
  );
}
