import type { Endpoint } from "../../../src/public.js";
import type { Shipment } from "./shipments.js";
import { ifAlready } from "./timing.js";
import type { Party, Side, World } from "./world.js";

function confirm(shipments: readonly Shipment[]): void {
  for (const shipment of shipments) {
    if (!shipment.confirmed && shipment.call.state === "resolved") shipment.onConfirmed?.();
    shipment.confirmed = true;
  }
}

/** What a flush that starts now speaks for. To native, of an unmatched rendezvous only the announcement. */
function flushable(side: Side): Shipment[] {
  const { native } = side.connection;
  return side.shipments.filter(({ eager, call }) => !native || eager || call.state === "resolved");
}

/** An endpoint that has ended vouches for nothing, and `Side.open` hears of that a microtask late. */
function ifOpen(side: Side, shipments: Shipment[]): Shipment[] {
  if (!side.open || side.state === "closed") return [];
  if (side.endpoint) ifAlready("resolved", side.endpoint.closed, () => (shipments.length = 0));
  return shipments;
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
  const covered = party.sides.map((side) => ifOpen(side, flushable(side)));
  world.ledger.call({
    name: `${party.name} flush`,
    start: (signal) => party.worker.flush({ signal }),
    mayFail: () => !party.undisturbed,
    onValue: () => confirm(covered.flat()),
  });
}

function cutShort(side: Side): void {
  side.broken ||= !side.ended;
  side.forced = true;
}

export function closeEndpoint(world: World, side: Side, endpoint: Endpoint, force: boolean): void {
  // Only the first close speaks of a loss, and none after the program has given up by force.
  const covered = force || side.closedHere || side.party.closed ? [] : [...side.shipments];
  side.connection.harms++;
  side.closedHere = true;
  if (force) cutShort(side);
  world.ledger.call({
    name: `${side.name} close${force ? " by force" : ""}`,
    start: (signal) => endpoint.close({ force, signal }),
    mayFail: () => !force,
    onAbort: () => cutShort(side),
    onValue: () => side.forced || confirm(covered),
  });
}

/** It speaks for the endpoints that it closes: the model has heard of every earlier end, from `closed`. */
export function closeWorker(world: World, party: Party, force: boolean): void {
  const closes = ({ state, closedHere }: Side) =>
    !force && !party.closed && !closedHere && (state === "open" || state === "connecting");
  const covered = party.sides.filter(closes).flatMap(({ shipments }) => shipments);
  const wasUndisturbed = party.undisturbed;
  const onForce = (): void => {
    party.forced = true;
    party.sides.forEach(cutShort);
  };
  party.closed = true;
  if (force) onForce();
  for (const { connection } of party.sides) connection.harms++;
  world.ledger.call({
    name: `${party.name} close${force ? " by force" : ""}`,
    start: (signal) => party.worker.close({ force, signal }),
    mayFail: () => !force && !(world.calm && wasUndisturbed && world.isSettled),
    onAbort: onForce,
    onValue: () => confirm(covered),
  });
}
