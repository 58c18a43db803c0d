import type { Endpoint } from "../../index.js";
import type { Terminal } from "../command.js";

/**
 * Names the lane on standard error whenever a test has another than the one before. Native's output
 * has no place for it, and a figure means little without it.
 */
export function laneNoter({ warn }: Pick<Terminal, "warn">): (endpoint: Endpoint) => void {
  let latest = "";
  return ({ lanes }) => {
    const note = `lane: ${lanes.map(({ transport, device }) => `${transport} on ${device}`).join(", ")}`;
    if (note !== latest) warn(note);
    latest = note;
  };
}
