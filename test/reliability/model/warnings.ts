import type { UcxError } from "../../../src/public.js";
import type { Shipment } from "./shipments.js";
import type { Party, World } from "./world.js";

/** The announcement of an empty message is all of it, so that can arrive after its sender has given up. */
function mayBeDropped({ arrived, eager, length }: Shipment): boolean {
  return !arrived || (!eager && length === 0);
}

/** Notes which endpoints a warning may be about, and checks that a drop which it reports is real. */
export function onWarning(world: World, party: Party, warning: UcxError): void {
  const { ledger } = world;
  ledger.note(`${party.name} is warned: ${warning.message}`);
  ledger.check(!ledger.midCall, `${party.name} was warned in the middle of a call`);
  if (!ledger.checkError(party.name, warning)) return;
  // Endpoints to one peer can share a name, but nothing is lost on one that has met no harm.
  const suspects = party.sides.filter(({ connection }) => !connection.intact);
  for (const side of suspects) side.warnings.push(warning);
  if (warning.code === "UCS_ERR_CANCELED" && warning.message.includes("dropped")) {
    world.checkAtEnd(
      () => suspects.some((side) => side.isSubjectOf(warning) && side.shipments.some(mayBeDropped)),
      `${party.name} dropped nothing, but was warned: ${warning.message}`,
    );
  }
  world.interject();
}
