import { setImmediate as nextTurn } from "node:timers/promises";
import { AM_ID, handleAmId } from "../bridge/am-id.js";
import { Mailbox } from "../bridge/mailbox.js";
import { UcxError, type Endpoint, type Worker } from "../index.js";

/** A backlog that has not moved for so many turns is for other ids. */
const IDLE_TURNS = 64;

const routers = new WeakMap<Worker, AmRouter>();

/** Sorts a worker's active messages by their sender. It has the id for as long as it has a user. */
export class AmRouter {
  private readonly mailboxes = new WeakMap<Endpoint, Mailbox<Uint8Array>>();
  private readonly removeHandler: () => void;
  private users = 0;

  /** The caller becomes a user, until it calls `release`. */
  static acquire(worker: Worker): AmRouter {
    const router = routers.get(worker) ?? new AmRouter(worker);
    routers.set(worker, router);
    router.users++;
    return router;
  }

  private constructor(private readonly worker: Worker) {
    this.removeHandler = handleAmId(worker, ({ endpoint, data }) => {
      const mailbox = endpoint && this.mailboxes.get(endpoint);
      if (mailbox) return mailbox.put(data);
      throw new UcxError(
        "UCS_ERR_UNSUPPORTED",
        `dropped an active message with id ${AM_ID} from ${endpoint?.name ?? "an unknown sender"}, ` +
          `which did not come by connectPython or listenPython`,
      );
    });
  }

  release(): void {
    if (--this.users > 0) return;
    routers.delete(this.worker);
    this.removeHandler();
  }

  /** The mailbox ends after the last message that the endpoint has left. */
  open(endpoint: Endpoint): Mailbox<Uint8Array> {
    const mailbox = new Mailbox<Uint8Array>();
    this.mailboxes.set(endpoint, mailbox);
    this.users++;
    void endpoint.closed.then(async () => {
      mailbox.releaseSender();
      await backlogDelivered(endpoint);
      mailbox.end();
      this.release();
    });
    return mailbox;
  }
}

/** Messages that waited behind a full mailbox reach the handler only after the endpoint's end. */
async function backlogDelivered(endpoint: Endpoint): Promise<void> {
  let backlog = endpoint.stats().amBacklogBytes;
  for (let idle = 0; backlog > 0 && idle < IDLE_TURNS;) {
    await nextTurn();
    const before = backlog;
    backlog = endpoint.stats().amBacklogBytes;
    idle = backlog < before ? 0 : idle + 1;
  }
}
