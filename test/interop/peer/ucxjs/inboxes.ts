// Keeps arriving active messages until a command asks for them.
import { EventEmitter, on } from "node:events";
import type { Endpoint, Worker } from "../../../../src/index.js";
import { AM_IDS } from "../commands.js";

interface ActiveMessage {
  header: Uint8Array;
  length: number;
  endpoint: Endpoint | undefined;
  data(): Uint8Array | Promise<Uint8Array>;
  drop(): void;
}

export function openInboxes(worker: Worker): (id: number) => Promise<ActiveMessage> {
  const inboxes = AM_IDS.map((id) => {
    const arrivals = new EventEmitter();
    handle(worker, id, (message) => arrivals.emit("message", message));
    return on(arrivals, "message");
  });
  return async (id) => (await inboxes[id]!.next()).value[0];
}

function handle(worker: Worker, id: number, keep: (message: ActiveMessage) => void): void {
  if (id % 2 === 0) {
    worker.onAm(id, ({ header, data, endpoint }) => {
      keep({ header, endpoint, length: data.length, data: () => data, drop() {} });
    });
    return;
  }
  worker.onAm(
    id,
    ({ header, length, endpoint, receive, drop }) => {
      keep({ header, endpoint, length, data: async () => (await receive()).data, drop });
    },
    { deferred: true },
  );
}
