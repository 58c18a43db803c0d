import type { TransportKind } from "../transport.js";
import { thisHost } from "../socket/host.js";
import { TcpNetwork, type TcpNetworkOptions } from "./tcp-network.js";

interface TcpSetup extends Pick<TcpNetworkOptions, "loop" | "spinUs" | "refs" | "warn"> {
  readonly tcp: Pick<TcpNetworkOptions, "families" | "noDelay" | "keepIdleMs" | "useDescriptors">;
}

/** Joins processes and hosts, and is the only way to native UCX. */
export const tcp: TransportKind<TcpSetup> = {
  name: "tcp",
  open: ({ tcp, loop, spinUs, refs, warn }) => ({
    network: new TcpNetwork({ ...tcp, loop, spinUs, refs, warn, host: thisHost }),
  }),
};
