import { invalid, UcxError } from "../base/errors.js";
import { show } from "../base/text.js";
import type { Reporter } from "../protocols/peer/reporter.js";
import type { WebRequest } from "../transports/transport.js";
import { FewWarnings } from "../wireup/few-warnings.js";

const ANY = "*";
const SHOWN_LENGTH = 100;
/** A scheme and an authority, with at most a slash after it. */
const ORIGIN_FORM = /^[a-z][a-z\d+.-]*:\/\/[^/\\?#@*\s]*\/?$/i;

/** Whether a request comes from no page, from one of the server's own, or from one of `origins`. */
export function originCheck(
  origins: unknown,
  reporter: Reporter,
): (request: WebRequest) => boolean {
  if (origins !== undefined && !Array.isArray(origins))
    throw invalid(`origins must be an array such as ["https://app.example"], not ${show(origins)}`);
  const listed = new Set(Array.from((origins ?? []) as unknown[], originArgument));
  // A browser does not tell its page why it was refused, so the server has to say it.
  const refusals = new FewWarnings(reporter);
  return ({ origin, sameOrigin }) => {
    if (origin === undefined || sameOrigin) return true;
    if (listed.has(ANY) || listed.has(origin.toLowerCase())) return true;
    const shown = show(origin.slice(0, SHOWN_LENGTH));
    const message = `a page of another origin, ${shown}, is refused; to admit it, list it in the origins option of listen`;
    refusals.warn(shown, new UcxError("UCS_ERR_REJECTED", message));
    return false;
  };
}

/** Gives it as a browser sends it: in lower case, with no default port and no slash. */
function originArgument(value: unknown, index: number): string {
  if (value === ANY) return ANY;
  const text = typeof value === "string" ? value.trim() : "";
  if (ORIGIN_FORM.test(text) && URL.canParse(text)) {
    // Not `origin`, which is "null" for the schemes of extensions and applications.
    const { protocol, host } = new URL(text);
    if (!/^wss?:$/.test(protocol)) return `${protocol}//${host}`.toLowerCase();
  }
  const wanted = `a page's scheme, host and port alone, such as "https://app.example", or "${ANY}" for any`;
  throw invalid(`origins[${index}] must be ${wanted}, not ${show(value)}`);
}
