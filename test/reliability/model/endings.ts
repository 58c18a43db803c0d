import type { Endpoint } from "../../../src/worker/endpoint.js";
import type { Party, Shipment, Side, World } from "./world.js";

function confirm(shipments: readonly Shipment[]): void {
  for (const shipment of shipments) {
    if (!shipment.confirmed && shipment.call.state === "resolved") shipment.onConfirmed?.();
    shipment.confirmed = true;
  }
}

/** What a flush that starts now speaks for. Of an unmatched rendezvous it promises only the announcement. */
function flushable(side: Side): Shipment[] {
  return side.shipments.filter(({ eager, call }) => eager || call.state === "resolved");
}

export function flush(world: World, side: Side, endpoint: Endpoint, then?: () => void): void {
  const covered = flushable(side);
  world.ledger.call({
    name: `${side.name} flush`,
    start: (signal) => endpoint.flush({ signal }),
    mayFail: side.mayFail,
    onValue() {
      confirm(covered);
      then?.();
    },
  });
}

export function flushWorker(world: World, party: Party): void {
  const covered = party.sides.filter((side) => side.open).flatMap(flushable);
  world.ledger.call({
    name: `${party.name} flush`,
    start: (signal) => party.worker.flush({ signal }),
    mayFail: () => !party.undisturbed,
    onValue: () => confirm(covered),
  });
}

export function closeEndpoint(world: World, side: Side, endpoint: Endpoint, force: boolean): void {
  const covered = force || !side.open ? [] : [...side.shipments];
  side.connection.harms++;
  side.closedHere = true;
  world.ledger.call({
    name: `${side.name} close${force ? " by force" : ""}`,
    start: (signal) => endpoint.close({ force, signal }),
    mayFail: () => !force,
    onValue: () => confirm(covered),
  });
}

/** A worker's close reports no failure, so it vouches only for endpoints that nothing else disturbed. */
export function closeWorker(world: World, party: Party, force: boolean): void {
  const covered = party.sides.map((side) => [side, force ? [] : flushable(side)] as const);
  party.closed = true;
  for (const { connection } of party.sides) connection.harms++;
  world.ledger.call({
    name: `${party.name} close${force ? " by force" : ""}`,
    start: (signal) => party.worker.close({ force, signal }),
    mayFail: () => false,
    onValue() {
      for (const [{ connection, endpoint }, shipments] of covered) {
        if (connection.harms === 1)
          void endpoint?.closed.then(({ error }) => error ?? confirm(shipments));
      }
    },
  });
}
