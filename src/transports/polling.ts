/** A pipe that can be checked for news without the event loop. */
export interface Pollable {
  /** How long to go on polling after activity. */
  readonly spinUs: number;
  /** A poll is a system call, so with several such pipes the event loop is the cheaper way. */
  readonly costly: boolean;
  /** Delivers what is there, and says whether there was anything. */
  poll(): boolean;
  /** Arranges to be woken by the event loop. Gives false if news came in the meantime. */
  sleep(): boolean;
}

export interface Poller {
  /** Whether a socket that is watched now can expect to be polled. */
  readonly pollsSockets: boolean;
  /** It would put a socket to sleep at once, so watching one is not worth its cost. */
  readonly skipsSockets: boolean;
  /** The pipe has been active: poll it from the end of this turn until it goes quiet. */
  watch(source: Pollable): void;
  forget(source: Pollable): void;
}
