// The public calls that can pile up. Worker `a` makes each `call` on its endpoint `near`. Worker `b`
// does `before` ahead of the pile, and `serve` to let it finish.
const SMALL = new Uint8Array(8);
/** Over the link's rendezvous threshold. */
const LONG = new Uint8Array(64);
/** Even the small pile of these is over a new peer's credit. */
const BLOCK = new Uint8Array(512);
/** The data of many of these fills the lane. */
const PAGE = new Uint8Array(4096);
const MASK = ~0xff;

const takeTag = ({ b }, index) => b.tagRecv(index);
const sendTag = ({ far }, index) => far.tagSend(index, SMALL);
const handleAm = ({ b }, index) => index === 0 && b.onAm(1, () => {});

/** Resolves once the handler that `register` sets has had so many messages, or its peer has gone. */
function handling({ near }, count, register) {
  return Promise.race([near.closed, new Promise((done) => register(() => --count || done()))]);
}

export const PILES = {
  tagSend: {
    call: ({ near }, index, options) => near.tagSend(index, SMALL, options),
    serve: takeTag,
  },
  "tagSend, sync": {
    call: ({ near }, index, options) => near.tagSend(index, SMALL, { ...options, sync: true }),
    serve: takeTag,
  },
  "tagSend, rendezvous": {
    call: ({ near }, index, options) => near.tagSend(index, LONG, options),
    serve: takeTag,
  },
  "tagSend, rendezvous, matched from the back": {
    call: ({ near }, index, options) => near.tagSend(index, PAGE, options),
    serve: ({ b }, index, count) => b.tagRecv(count - 1 - index),
  },
  tagSendObject: {
    call: ({ near }, index, options) => near.tagSendObject(index, { index }, options),
    serve: ({ b }, index) => b.tagRecvObject(index),
  },
  amSend: { call: ({ near }, _, options) => near.amSend(1, SMALL, options), serve: handleAm },
  "amSend, rendezvous": {
    call: ({ near }, _, options) => near.amSend(1, LONG, options),
    serve: handleAm,
  },
  streamSend: {
    call: ({ near }, _, options) => near.streamSend(BLOCK, options),
    serve: ({ far }) => far.streamRecv({ length: BLOCK.length }),
  },
  put: {
    call({ remote, near }, index, options) {
      // They wait behind a get, as the small pile would otherwise fit in the sockets' buffers.
      if (index === 0) {
        void remote.get(0, 8);
        near.fence();
      }
      return remote.put(0, LONG, options);
    },
  },
  get: { call: ({ remote }, _, options) => remote.get(0, 64, options) },
  atomic64: { call: ({ remote }, _, options) => remote.atomic64("add", 0, 1, options) },
  "get and fence": {
    call({ remote, near }, index, options) {
      if (index % 100 === 0) near.fence();
      return remote.get(0, 8, options);
    },
  },
  "worker.flush": {
    call: ({ a, near }, _, options) => Promise.all([near.tagSend(1, SMALL), a.flush(options)]),
  },
  tagRecv: { call: ({ a }, index, options) => a.tagRecv(index, options), serve: sendTag },
  "tagRecv, masked": {
    call: ({ near }, index, options) => near.tagRecv(index * 256, { ...options, mask: MASK }),
    serve: ({ far }, index) => far.tagSend(index * 256 + 1, SMALL),
  },
  "tagRecv, masked, from the back": {
    before: ({ far }, index) => far.tagSend(index * 256 + 1, SMALL),
    call: ({ a }, index, options, count) =>
      a.tagRecv((count - 1 - index) * 256, { ...options, mask: MASK }),
  },
  "tagProbe, from the back": {
    before: sendTag,
    call: ({ a }, index, _, count) => a.tagProbe(count - 1 - index, { claim: true }).drop(),
  },
  tagMessages: {
    call: ({ a }, index, options) => a.tagMessages(index, options).next(),
    serve: sendTag,
  },
  onTag: { before: sendTag, call: ({ a }, index) => a.onTag(index, () => {}) },
  "onTag, one for all that wait": {
    before: sendTag,
    call: (link, index, _, count) =>
      index === 0 && handling(link, count, (handler) => link.a.onTag(0, handler, { mask: 0 })),
  },
  "onAm, one for all that wait": {
    before: ({ far }, index) => far.amSend(1, SMALL, { header: SMALL.subarray(0, index % 2) }),
    call: (link, index, _, count) =>
      index === 0 && handling(link, count, (handler) => link.a.onAm(1, handler)),
  },
  streamRecv: {
    call: ({ near }, _, options) => near.streamRecv({ ...options, length: 8 }),
    serve: ({ far }) => far.streamSend(SMALL),
  },
  mapMemory: { call: ({ a }) => a.mapMemory(new SharedArrayBuffer(8)) },
  changed: {
    call: ({ ownRegion }, _, options) => ownRegion.changed(options),
    serve: ({ ownRemote }, index) => index === 0 && ownRemote.put(0, SMALL),
  },
  call: {
    before: (link, index) => index === 0 && link.serve(),
    call: ({ client }, index, options) => client.call("echo", index, options),
  },
  "call, before there is a server": {
    call: ({ client }, index, options) => client.call("echo", index, options),
    serve: (link, index) => index === 0 && link.serve(),
  },
  stream: {
    before: (link, index) => index === 0 && link.serve(),
    call: ({ client }, index, options) => client.stream("once", index, options).next(),
  },
  accept: {
    call: ({ ownListener }, _, options) => ownListener.accept(options),
    serve: ({ ownListener }, index) => index === 0 && ownListener.close(),
  },
};
