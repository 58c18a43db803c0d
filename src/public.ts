// What both entry points export.
/// <reference lib="esnext.disposable" preserve="true" />
export type { Bytes, Data } from "./base/bytes.js";
export { UcxError, type UcxErrorCode } from "./base/errors.js";
export type { SocketAddress } from "./base/ip.js";
export { escapeText } from "./base/text.js";
export type { PendingOperation } from "./protocols/peer/pending.js";
export type { AtomicOp } from "./protocols/rma/atomics.js";
export type { ErrorMode, Keepalive, Limits, Timeouts } from "./protocols/peer/settings.js";
export type { EndpointEvent, FrameEvent, Traffic } from "./protocols/peer/trace.js";
export type { TransportName } from "./transports/pipe.js";
export type { NetworkDevice } from "./transports/transport.js";
export {
  decodeAddress,
  type DecodedAddress,
  type DecodedAddressEntry,
} from "./wireup/address/decode-address.js";
export type { AbortOptions, IntoOptions, MaskOptions, Tag } from "./worker/arguments.js";
export type { CloseOptions } from "./worker/closing.js";
export type {
  AmSendOptions,
  Endpoint,
  EndpointState,
  LaneInfo,
  LaneRole,
  StreamRecvOptions,
  TagSendOptions,
} from "./worker/endpoint.js";
export type { AcceptOptions, ConnectionRequest, Listener } from "./worker/listener.js";
export type {
  AtomicOptions,
  MemoryRegion,
  RegionDescriptor,
  RemoteMemory,
} from "./worker/memory.js";
export type {
  AmMessage,
  CloseNotice,
  DeferredAmMessage,
  ObjectMessage,
  ProbedMessage,
  TagMessage,
} from "./worker/messages.js";
export { decodeObject, encodeObject, type ObjectOptions } from "./worker/objects.js";
export type { NodeOnly, NodeTypes } from "./worker/node-only.js";
export type {
  Optional,
  IpcSettings,
  ShmSettings,
  TcpSettings,
  WorkerOptions,
  WorkerSettings,
} from "./worker/options.js";
export type { EndpointStats, WorkerStats } from "./worker/stats.js";
export type { ProbeOptions, TagReceiver } from "./worker/tag-receiver.js";
export type { Authorization, WebConnectOptions, WebListenOptions } from "./worker/web-options.js";
export type {
  AddressOptions,
  ConnectOptions,
  DialOptions,
  ListenOptions,
  MapOptions,
  Worker,
  WorkerInfo,
} from "./worker/worker.js";
