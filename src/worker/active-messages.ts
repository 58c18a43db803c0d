import { allocate, EMPTY } from "../base/bytes.js";
import { invalid } from "../base/errors.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { Arrival } from "../protocols/transfer/arrival.js";
import type { Recipient } from "../protocols/transfer/inbox.js";
import { PlainReceive } from "../protocols/transfer/receive.js";
import { checkReceive, intoArgument, promised, signalArgument } from "./arguments.js";
import type { AmMessage, DeferredAmMessage, Senders } from "./messages.js";

/** The program may transfer whatever it is given, and so gets no bytes that are shared, even empty ones. */
function owned(header: Uint8Array): Uint8Array {
  return header === EMPTY ? allocate(0) : header;
}

function present(
  senders: Senders,
  id: number,
  header: Uint8Array,
  data: Uint8Array,
  from: Peer,
): AmMessage {
  const endpoint = senders.senderOf(from);
  return { id, header: owned(header), data, length: data.length, endpoint };
}

export function immediateHandler(
  senders: Senders,
  id: number,
  handler: (message: AmMessage) => unknown,
): Recipient {
  return {
    deferred: false,
    fetchesAhead: true,
    call: (_id, header, data, from) =>
      from.host.reporter.call(handler, present(senders, id, header, data, from)),
  };
}

export function deferredHandler(
  senders: Senders,
  id: number,
  handler: (message: DeferredAmMessage) => unknown,
): Recipient {
  // A handler that fails has lost its hold on the message, whose sender would wait for ever.
  const guarded = async (message: DeferredAmMessage): Promise<unknown> => {
    try {
      return await handler(message);
    } catch (error) {
      message.drop();
      throw error;
    }
  };
  return {
    deferred: true,
    call: (arrival, onKept) =>
      arrival.peer.host.reporter.call(guarded, presentDeferred(senders, id, arrival, onKept)),
  };
}

function presentDeferred(
  senders: Senders,
  id: number,
  arrival: Arrival,
  onKept: () => void,
): DeferredAmMessage {
  const { length, peer } = arrival;
  const header = owned(arrival.header);
  let kept = false;
  return {
    id,
    header,
    length,
    endpoint: senders.senderOf(peer),
    receive: (options) =>
      promised(() => {
        checkReceive(options);
        const [signal, into] = [signalArgument(options), intoArgument(options)];
        if (!arrival.isFree)
          throw invalid("this active message has been received or dropped already");
        if (!into && !kept) onKept();
        kept ||= !into;
        const receive = new PlainReceive(into, signal, (data) =>
          present(senders, id, header, data, peer),
        );
        return receive.start(arrival);
      }),
    drop() {
      if (arrival.isFree) arrival.drop();
    },
  };
}
