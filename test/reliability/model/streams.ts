import type { Endpoint } from "../../../src/worker/endpoint.js";
import { same, someContent, startsWith } from "./contents.js";
import { isOwed, type Party, type Shipment, type Side, type Traffic, type World } from "./world.js";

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
  readonly waiting = new Set<AbortController>();
}

/** A stream is its sends in order, each aborted one either whole or absent, and cut only at the end. */
export class StreamTraffic implements Traffic {
  private readonly flows = new Map<Side, Flow>();
  private readonly drained = new Set<Side>();

  constructor(private readonly world: World) {}

  act(side: Side, endpoint: Endpoint): void {
    const { world } = this;
    if (world.random.chance(0.55)) this.write(side, endpoint);
    else this.read(side, endpoint, world.random.chance(0.6) ? world.someLength() : undefined);
  }

  drain(party: Party): void {
    for (const side of party.sides) {
      const { endpoint } = side;
      if (!endpoint || this.drained.has(side) || !this.flows.has(side)) continue;
      const again = (): void => this.read(side, endpoint, undefined, again);
      this.drained.add(side);
      for (const controller of [...this.flowTo(side).waiting].reverse()) controller.abort();
      again();
    }
  }

  verify(): void {
    for (const [side, { writes, reads }] of this.flows) {
      const { replaced, mayBeAnonymous } = side.connection;
      // In UCX's protocol a worker confirms, and drops, stream bytes for an endpoint that it has closed.
      const complete = this.drained.has(side) && !replaced && !(mayBeAnonymous && side.closedHere);
      const fits = explains(writes, Buffer.concat(reads), complete);
      this.world.ledger.check(fits, `${side.name} did not read what was written to it`);
    }
  }

  private flowTo(side: Side): Flow {
    const flow = this.flows.get(side) ?? new Flow();
    this.flows.set(side, flow);
    return flow;
  }

  private write(side: Side, endpoint: Endpoint): void {
    const { world } = this;
    const content = someContent(world.random, world.someLength());
    const buffer = world.source(content);
    const call = world.ledger.call({
      name: `${side.name} streamSend of ${content.length}`,
      start: (signal) => endpoint.streamSend(buffer.data, { signal }),
      mayFail: side.mayFail,
      buffer,
    });
    this.flowTo(side.other).writes.push({ shipment: side.ship(call, true), content });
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
    const start = (signal: AbortSignal | undefined): Promise<Uint8Array | null | undefined> => {
      if (length === undefined) return endpoint.streamRecv({ signal });
      const controller = new AbortController();
      signal?.addEventListener("abort", () => controller.abort(signal.reason));
      waiting.add(controller);
      return endpoint
        .streamRecv({ length, into: buffer?.data, signal: controller.signal })
        .catch((error: unknown) => {
          if (error !== controller.signal.reason || signal?.aborted) throw error;
          return undefined;
        });
    };
    ledger.call({
      name,
      buffer,
      start,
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
  }
}

/** Whether `bytes` can have come from `writes`; if `complete`, with all that is owed. */
function explains(writes: readonly Write[], bytes: Uint8Array, complete: boolean): boolean {
  const nothingOwed = (rest: readonly Write[]): boolean =>
    !complete || rest.every(({ shipment, content }) => content.length === 0 || !isOwed(shipment));
  if (writes.length === 0) return bytes.length === 0;
  const [{ shipment, content }, ...later] = writes;
  if (shipment.call.state !== "resolved" && explains(later, bytes, complete)) return true;
  if (bytes.length < content.length) return startsWith(content, bytes) && nothingOwed(writes);
  return (
    same(bytes.subarray(0, content.length), content) &&
    explains(later, bytes.subarray(content.length), complete)
  );
}
