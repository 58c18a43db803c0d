import { invalid } from "../base/errors.js";
import type { AmHandler } from "../protocols/am/handlers.js";
import type { AmArrival } from "../protocols/am/inbox.js";
import type { Peer } from "../protocols/peer/peer.js";
import { PlainReceive } from "../protocols/transfer/receive.js";
import { intoArgument, promised, signalArgument } from "./arguments.js";
import type { Core } from "./core.js";
import type { AmMessage, DeferredAmMessage } from "./messages.js";

export const MAX_AM_ID = 0xffff;

function present(
  core: Core,
  id: number,
  header: Uint8Array,
  data: Uint8Array,
  from: Peer,
): AmMessage {
  return { id, header, data, length: data.length, endpoint: core.senderOf(from) };
}

export function immediateHandler(
  core: Core,
  id: number,
  handler: (message: AmMessage) => unknown,
): AmHandler {
  return {
    deferred: false,
    call: (header, data, from) => core.context.call(handler, present(core, id, header, data, from)),
  };
}

export function deferredHandler(
  core: Core,
  handler: (message: DeferredAmMessage) => unknown,
): AmHandler {
  return {
    deferred: true,
    call(arrival) {
      const message = presentDeferred(core, arrival);
      // A handler that fails has lost its hold on the message, whose sender would wait for ever.
      const guarded = async (): Promise<unknown> => {
        try {
          return await handler(message);
        } catch (error) {
          message.drop();
          throw error;
        }
      };
      return core.context.call(guarded, undefined);
    },
  };
}

function presentDeferred(core: Core, arrival: AmArrival): DeferredAmMessage {
  const { id, header, length, peer } = arrival;
  let decided = false;
  return {
    id,
    header,
    length,
    endpoint: core.senderOf(peer),
    receive: (options) =>
      promised(() => {
        const signal = signalArgument(options);
        const receive = new PlainReceive(intoArgument(options), (data, from) =>
          present(core, id, header, data, from),
        );
        if (decided) throw invalid("this active message has been received or dropped already");
        decided = true;
        arrival.receive(receive);
        return receive.promise(core.context.scheduler, signal);
      }),
    drop() {
      if (!decided) arrival.drop();
      decided = true;
    },
  };
}
