/**
 * A NIXL agent: metadata, notifications, and reads and writes of host memory.
 *
 * @packageDocumentation
 */
import { invalid } from "./base/errors.js";
import { workerArgument } from "./bridge/arguments.js";
import type { Worker } from "./index.js";
import { NixlAgent } from "./nixl/agent.js";
import { PREFIX } from "./nixl/metadata-socket.js";

export type { NixlAgent, NixlRemoteOptions, NixlSocketOptions } from "./nixl/agent.js";
export type { NixlNotification, NixlRegion } from "./nixl/messages.js";
export type { NixlRead, NixlRemote, NixlTransferOptions, NixlWrite } from "./nixl/remote.js";

/** Makes an agent of a worker, which can be one at a time. No two agents may have the same name. */
export function createAgent(worker: Worker, name: string): Promise<NixlAgent> {
  return new Promise((resolve) => {
    workerArgument(worker);
    if (typeof name !== "string" || name === "" || name.includes(PREFIX))
      throw invalid(`name must be a string that is not empty, and without "${PREFIX}"`);
    resolve(new NixlAgent(worker, name));
  });
}
