// What the put, get and atomic tests send. The target sees no operation, only its memory changing,
// so the tests signal through the marker: the last byte of the receive buffer.
import type { MemoryRegion, RemoteMemory } from "../../index.js";
import type { TrafficContext } from "./message-traffic.js";
import type { OneWayTraffic, PingPongTraffic } from "./patterns.js";
import type { AtomicOperation } from "./tests.js";

export interface MemoryContext extends TrafficContext {
  /** This side's receive buffer, and the peer's. */
  readonly region: MemoryRegion;
  readonly remote: RemoteMemory;
}

const NO_ITERATION_YET = 255;
/** Tells a native server that a one-way run is over. */
const END_OF_RUN = 1;

/**
 * Native would wait for END_OF_RUN only to keep progressing, and then send an ack that no client
 * waits for. A worker serves its peers unasked, so the barrier after the run is all that it needs.
 */
const servePassively = (): Promise<void> => Promise.resolve();

export function putPingPongTraffic({ buffers, region, remote }: MemoryContext): PingPongTraffic {
  const outgoing = buffers.send.bytes;
  const incoming = buffers.receive.bytes;
  const marker = incoming.length - 1;
  return {
    reset() {
      incoming[marker] = NO_ITERATION_YET;
    },
    send(iteration) {
      outgoing[marker] = iteration % 256;
      return remote.put(0, outgoing);
    },
    async receive(iteration) {
      while (incoming[marker] !== iteration % 256) await region.changed();
    },
  };
}

export function putTraffic({ endpoint, buffers, remote }: MemoryContext): OneWayTraffic {
  const outgoing = buffers.send.bytes;
  const marker = outgoing.length - 1;
  return {
    reset() {
      outgoing[marker] = 0;
    },
    send: () => remote.put(0, outgoing),
    async conclude() {
      endpoint.fence();
      outgoing[marker] = END_OF_RUN;
      await remote.put(0, outgoing);
    },
    serve: servePassively,
  };
}

export function getTraffic({ endpoint, dialect, buffers, remote }: MemoryContext): OneWayTraffic {
  const into = buffers.send.bytes;
  return {
    send: () => remote.get(0, into),
    async conclude() {
      if (!dialect.marksEndOfGets) return;
      endpoint.fence();
      await remote.put(into.length - 1, Uint8Array.of(END_OF_RUN));
    },
    serve: servePassively,
  };
}

export function atomicTraffic(context: MemoryContext, operation: AtomicOperation): OneWayTraffic {
  const { endpoint, buffers, remote } = context;
  const op = operation === "fadd" ? "add" : operation;
  const fetch = operation !== "add";
  const options32 = op === "cswap" ? { compare: 0 } : { fetch };
  const options64 = op === "cswap" ? { compare: 0n } : { fetch };

  // The marker is the operand's top byte.
  const { send, sendEndOfRun } =
    buffers.send.bytes.length === 4
      ? {
          send: () => remote.atomic32(op, 0, 0, options32),
          sendEndOfRun: () => remote.atomic32(op, 0, END_OF_RUN << 24, options32),
        }
      : {
          send: () => remote.atomic64(op, 0, 0n, options64),
          sendEndOfRun: () => remote.atomic64(op, 0, BigInt(END_OF_RUN) << 56n, options64),
        };
  return {
    reset: () => void buffers.receive.bytes.fill(0),
    send,
    async conclude() {
      endpoint.fence();
      await sendEndOfRun();
    },
    serve: servePassively,
  };
}
