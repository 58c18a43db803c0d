import type { CloseNotice, Endpoint } from "../index.js";

/** As `endpoint.closed`, which would count as the program's having heard of a loss. */
export function endOf(endpoint: Endpoint): Promise<CloseNotice> {
  return endpoint.peer.lifecycle.closed;
}
