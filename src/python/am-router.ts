import { AM_ID, backlogDelivered, handleAmId } from "../bridge/am-id.js";
import { AsyncQueue } from "../bridge/async-queue.js";
import { endOf } from "../bridge/outcomes.js";
import { UcxError, type Endpoint, type Worker } from "../index.js";

const routers = new WeakMap<Worker, AmRouter>();

/** Sorts a worker's active messages by their sender. It has the id for as long as it has a user. */
export class AmRouter {
  private readonly queues = new WeakMap<Endpoint, AsyncQueue<Uint8Array>>();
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
      const queue = endpoint && this.queues.get(endpoint);
      if (queue) return queue.put(data);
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

  /** The queue ends after the last message that the endpoint has left. */
  open(endpoint: Endpoint): AsyncQueue<Uint8Array> {
    const queue = new AsyncQueue<Uint8Array>(this.worker);
    this.queues.set(endpoint, queue);
    this.users++;
    void endOf(endpoint).then(async () => {
      queue.releaseSender();
      await backlogDelivered(this.worker, endpoint);
      queue.end();
      this.release();
    });
    return queue;
  }
}
