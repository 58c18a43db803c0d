import { UcxError, type AmMessage, type Endpoint, type Worker } from "../index.js";

/** UCXX, ucx-py and NIXL all send their active messages to this id. */
export const AM_ID = 0;

/** Gives a function that removes the handler. */
export function handleAmId(worker: Worker, handler: (message: AmMessage) => unknown): () => void {
  try {
    return worker.onAm(AM_ID, handler);
  } catch (error) {
    if (!(error instanceof UcxError) || error.code !== "UCS_ERR_BUSY") throw error;
    throw new UcxError(
      "UCS_ERR_BUSY",
      `active message id ${AM_ID} of this worker is taken: Python peers, each NIXL agent and ` +
        `a handler of your own need separate workers`,
    );
  }
}

/** Waits for the messages that a full queue had held back in the worker. Gives whether any are left there. */
export function backlogDelivered(worker: Worker, from?: Endpoint): Promise<boolean> {
  return worker.parts.protocols.ams.whenDelivered(AM_ID, from?.peer);
}
