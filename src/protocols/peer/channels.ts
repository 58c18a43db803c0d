import type { Limits } from "./settings.js";

/** The kinds of send. Each keeps its own order, so one that has to wait holds back only itself. */
export const Channel = { Tag: 0, Am: 1, Stream: 2, Rma: 3, Reply: 4, Call: 5 } as const;
export type Channel = (typeof Channel)[keyof typeof Channel];

/** The channels whose messages can wait at the receiver, and so have a limit and need credit. */
export const METERED_CHANNELS = [Channel.Tag, Channel.Am, Channel.Stream] as const;
export type MeteredChannel = (typeof METERED_CHANNELS)[number];

/** By `Channel`. A flush covers what is `flushed`; credit counts `messages` beside the bytes. */
export const CHANNELS = [
  { flushed: true, limit: "maxUnexpectedBytes", messages: 1 },
  { flushed: true, limit: "maxAmBacklogBytes", messages: 1 },
  { flushed: true, limit: "maxStreamBacklogBytes", messages: 0 },
  { flushed: true },
  // Data that the peer has asked for is the peer's to wait for.
  { flushed: false },
  // Calls and their streams have windows of their own.
  { flushed: true },
] as const;

/** The credit that a ucxjs peer starts with, unless the limits are lower. */
export const OPENING_CREDIT = { bytes: 256 * 1024, messages: 128 } as const;

/** The limits that a receiver tells its sender. */
export type ReceiveLimits = Pick<
  Limits,
  "maxMessageBytes" | "maxUnexpectedMessages" | (typeof CHANNELS)[MeteredChannel]["limit"]
>;
