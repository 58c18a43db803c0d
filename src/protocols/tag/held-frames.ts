import type { Lane } from "../../transports/lane.js";

/**
 * A program that has just been given a message is likely to ask for the next as soon as it runs.
 * So a message that no receive awaits is left in its lane until the program has had that chance,
 * and then goes straight into its buffer with no stop in the unexpected queue.
 */
export class HeldFrames {
  /** A receive has completed, and no held message has gone unclaimed since. */
  consumerDue = false;
  private readonly lanes: Lane[] = [];

  /** Called for a message that no receive awaits. Gives whether its frame was put back. */
  hold(lane: Lane): boolean {
    this.consumerDue &&= lane.holdFrame();
    if (this.consumerDue && this.latest() !== lane && !this.lanes.includes(lane))
      this.lanes.push(lane);
    return this.consumerDue;
  }

  /** The lane that most recently began to hold frames, and still does. */
  latest(): Lane | undefined {
    const { lanes } = this;
    for (; lanes.length > 0; lanes.pop()) {
      const lane = lanes[lanes.length - 1];
      if (lane?.holding) return lane;
    }
    return undefined;
  }

  /** The consumer is giving way to the event loop, and will be back. */
  rest(): void {
    for (const lane of this.lanes) if (lane.holding) lane.restInput();
  }
}
