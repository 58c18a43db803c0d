import { setImmediate as nextTurn } from "node:timers/promises";
import { UcxError, type AmMessage, type Worker } from "../index.js";

/** UCXX, ucx-py and NIXL all send their active messages to this id. */
export const AM_ID = 0;

/** A backlog that has not moved for so many turns is for other ids, or for a handler that has gone. */
const IDLE_TURNS = 64;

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

/** Waits while the messages behind a full mailbox come, once that has released its sender. */
export async function backlogDelivered(bytesLeft: () => number): Promise<void> {
  for (let idle = 0, backlog = bytesLeft(); backlog > 0 && idle < IDLE_TURNS;) {
    await nextTurn();
    const before = backlog;
    backlog = bytesLeft();
    idle = backlog < before ? 0 : idle + 1;
  }
}
