import { ignore, type UcxError } from "../base/errors.js";
import { abortable, Watched } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import type { PeerHost } from "../protocols/peer/peer.js";
import { promised, type AbortOptions } from "./arguments.js";

/** Options for `close`. */
export interface CloseOptions extends AbortOptions {
  /** Closes at once, without flushing. Aborting a default close does the same. */
  readonly force?: boolean | undefined;
  /** Also lets go of what the peer has sent and the program has not read. It works after the end too. */
  readonly discard?: boolean | undefined;
}

const checkClose = optionCheck<CloseOptions>("close", {
  force: "flag",
  discard: "flag",
  signal: "value",
});

/**
 * The close of an endpoint or a worker. A peer can make it reject, and must not be able to end the
 * process, so a loss that nobody waits for goes to `onWarning`.
 * @internal
 */
export function closeWith(
  options: CloseOptions | undefined,
  { scheduler, reporter }: Pick<PeerHost, "scheduler" | "reporter">,
  { close, force }: { readonly close: () => Promise<unknown>; readonly force: () => void },
): Promise<void> {
  return promised(() => {
    checkClose(options);
    const signal = options?.signal;
    if (options?.force) force();
    const closing = close().then(ignore, options?.force ? ignore : undefined);
    const outcome = abortable(closing, signal, force, scheduler);
    return Watched.follow(outcome, scheduler, (heard, reason) => {
      if (!heard && !signal?.aborted) reporter.warn(reason as UcxError);
    });
  });
}
