// The other side of waiting.js.
import { setImmediate as nextTurn } from "node:timers/promises";
import { createWorker } from "../library.js";
import { TAG } from "./traffic.js";

export default class WaitingPeer {
  async connect(target) {
    const worker = await createWorker();
    worker.onTag(TAG, () => {});
    await worker.connect(target);
  }

  /** Ends a little after the sender has stopped watching. */
  async block(eachTurnMs, totalMs) {
    const cell = new Int32Array(new SharedArrayBuffer(4));
    for (let left = totalMs; left > 0; left -= eachTurnMs) {
      await nextTurn();
      Atomics.wait(cell, 0, 0, eachTurnMs * 1.05);
    }
  }
}
