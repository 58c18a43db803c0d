import { AM_ID, backlogDelivered, handleAmId } from "../bridge/am-id.js";
import { Mailbox } from "../bridge/mailbox.js";
import { endOf } from "../bridge/outcomes.js";
import { UcxError, type Endpoint, type Worker } from "../index.js";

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

  private constructor(readonly worker: Worker) {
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
    const mailbox = new Mailbox<Uint8Array>(this.worker);
    this.mailboxes.set(endpoint, mailbox);
    this.users++;
    void endOf(endpoint).then(async () => {
      mailbox.releaseSender();
      await backlogDelivered(this.worker, endpoint);
      mailbox.end();
      this.release();
    });
    return mailbox;
  }
}
