import type { Call, CallPlan } from "./ledger.js";
import type { Side, World } from "./world.js";

interface Cargo {
  /** Its data travels without waiting for a match. */
  readonly eager: boolean;
  /** The most that it can count against the receiver's `maxMessageBytes`. */
  readonly length?: number;
  /** Checks what must be true at the very moment when a flush or a close vouches for it. */
  readonly onConfirmed?: () => void;
}

/** Something sent that the peer's user is to get. */
export interface Shipment extends Cargo {
  readonly from: Side;
  readonly call: Call;
  /** A flush or a close has vouched for it. */
  confirmed: boolean;
  /** The receiver's program is known to have all of it. */
  arrived: boolean;
}

/** The moments, by `World.moment`, between which a handler stood. */
export interface Span {
  readonly since: number;
  until: number;
}

/** Makes a call that sends something. */
export function ship<T>(
  world: World,
  from: Side,
  cargo: Cargo,
  plan: Omit<CallPlan<T>, "mayFail">,
): Shipment {
  const call = world.ledger.call({
    ...plan,
    mayFail: from.mayFailSending(cargo.length ?? 0),
  });
  const shipment = {
    ...cargo,
    from,
    call,
    confirmed: false,
    arrived: false,
  };
  from.shipments.push(shipment);
  return shipment;
}

function fits({ from, length = 0 }: Shipment): boolean {
  return length <= from.other.party.settings.limits.maxMessageBytes;
}

/** Whether its send resolved, and was either confirmed or never at risk. */
export function isOwed(shipment: Shipment): boolean {
  const { from, call, confirmed } = shipment;
  return (
    call.state === "resolved" &&
    fits(shipment) &&
    !from.other.party.closed &&
    (confirmed || from.connection.intact)
  );
}

/** Two clean ends without a warning say that every send that resolved has arrived. */
export function isOwedByCleanEnds(shipment: Shipment): boolean {
  const { from } = shipment;
  const sent = shipment.call.state === "resolved" && fits(shipment);
  return sent && from.endedQuietly && from.other.endedQuietly;
}

/** Says why a tag or active message had to arrive, if it did. `handlers` are those that match it. */
export function whyOwed(shipment: Shipment, handlers: readonly Span[]): string | undefined {
  const { from, call } = shipment;
  const { closed, forced } = from.other.party;
  if (isOwed(shipment)) return "was lost";
  // After its close, a worker's program hears only through the handlers that still stand.
  if (closed && (forced || handlers.every(({ until }) => until < Infinity))) return undefined;
  const lost = `${call.state} and was lost${closed ? " to a closed worker's handler" : ""}`;
  if (shipment.confirmed && call.state === "resolved" && fits(shipment)) return lost;
  return isOwedByCleanEnds(shipment) ? `${lost}, though both ends were clean` : undefined;
}
