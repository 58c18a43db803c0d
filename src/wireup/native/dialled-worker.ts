import { formatSocketAddress, isLoopback } from "../../base/ip.js";
import type { NetworkDevice } from "../../transports/transport.js";
import type { PackedAddress } from "../address/packed-address.js";
import type { Selection } from "../selection.js";

/**
 * A native worker whose address the program has dialled. It answers on lanes of its own, and those
 * carry no proof of who dials them, so they are held to what that address says.
 */
export class DialledWorker {
  private readonly hosts = new Set<string>();
  private readonly ports = new Set<string>();

  constructor(
    private readonly uuid: bigint,
    { candidates }: Selection,
  ) {
    for (const candidate of candidates) {
      if (candidate.kind !== "socket") continue;
      this.hosts.add(candidate.remote.host);
      this.ports.add(formatSocketAddress(candidate.remote));
    }
  }

  /** Within one host, a socket's source is whichever of the host's addresses was dialled. */
  isAt(source: string, ownDevices: readonly NetworkDevice[]): boolean {
    const isOwn = (host: string): boolean =>
      isLoopback(host) || ownDevices.some((device) => device.host === host);
    return this.hosts.has(source) || (isOwn(source) && [...this.hosts].some(isOwn));
  }

  owns(address: PackedAddress): boolean {
    return (address.uuid ?? 0n) === this.uuid;
  }

  /** Leaves out the ports that the program has not named. */
  confine({ candidates, reasons }: Selection): Selection {
    return {
      candidates: candidates.filter(
        (each) => each.kind === "socket" && this.ports.has(formatSocketAddress(each.remote)),
      ),
      reasons,
    };
  }
}
