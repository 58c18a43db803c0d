import { Flow } from "../flow/flows.js";

/** The kinds of send. Each keeps its own order, so one that has to wait holds back only itself. */
export const Channel = {
  Tag: Flow.Tag,
  Am: Flow.Am,
  Stream: Flow.Stream,
  Rma: 3,
  /** Data that the peer has asked for. That is the peer's to wait for, so no flush covers it. */
  Reply: 4,
  /** The messages of calls, whose credit has been taken before they are queued. */
  Call: 5,
} as const;
export type Channel = (typeof Channel)[keyof typeof Channel];
