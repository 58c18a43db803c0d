// On a busy host the time slice is often spent, and work goes on in a later turn. With UCXJS_TEST_BUSY
// set to a seed, that happens all the time, so that what depends on the order shows on any host.
import { EventLoop } from "../../src/platform/event-loop.js";
import { Random } from "./simulation/random.js";

const seed = process.env.UCXJS_TEST_BUSY;
if (seed) {
  const random = new Random(Number(seed));
  const { overdue } = EventLoop.prototype;
  EventLoop.prototype.overdue = function (bytes) {
    return random.chance(0.3) ? this.isLateAt(Infinity) : overdue.call(this, bytes);
  };
}
