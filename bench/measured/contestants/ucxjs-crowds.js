// What a worker may have waiting beside its busy traffic. None of it should slow that traffic.
import assert from "node:assert/strict";

const WAITING = 100_000;
const IDLE_ENDPOINTS = 1_000;
const FIRST_TAG = 1_000;
const LAST_TAG = FIRST_TAG + WAITING - 1;

export const CROWDS = {
  posted: {
    leader() {},
    follower({ worker }) {
      // Nothing matches these, so they reject when the worker closes.
      for (let tag = FIRST_TAG; tag <= LAST_TAG; tag++) worker.tagRecv(tag).catch(() => {});
    },
  },

  unexpected: {
    async leader({ endpoint }) {
      const message = new Uint8Array(8);
      for (let tag = FIRST_TAG; tag <= LAST_TAG + 1; tag++) await endpoint.tagSend(tag, message);
    },
    async follower({ worker }) {
      await worker.tagRecv(LAST_TAG + 1);
      assert.ok(worker.tagProbe(FIRST_TAG) && worker.tagProbe(LAST_TAG));
    },
  },

  endpoints: {
    async leader({ listener }) {
      for (let i = 0; i < IDLE_ENDPOINTS; i++) await listener.accept();
    },
    async follower({ connect }) {
      for (let i = 0; i < IDLE_ENDPOINTS; i++) await (await connect()).ready;
    },
  },
};
