import { invalid } from "../base/errors.js";
import { show } from "../base/text.js";
import type { Reporter } from "../protocols/peer/reporter.js";
import type { WebAdmission, WebDial, WebRequest, WebSite } from "../transports/transport.js";
import { choiceArgument, handlerArgument, textArgument, type AbortOptions } from "./arguments.js";
import type { NodeOnly } from "./node-only.js";
import { originCheck } from "./origins.js";

/** What an `authorize` hook answers: `true`, or a plain object with no other keys than these, admits the client. */
export type Authorization =
  | boolean
  | undefined
  | {
      readonly grantMemory?: boolean | undefined;
      /** Becomes the `context` of the request and of the endpoint. */
      readonly context?: unknown;
    };

/** Options for a `listen` that takes WebSocket clients. */
export interface WebListenOptions extends AbortOptions {
  /** An HTTP or HTTPS server, or an HTTP/2 one with `allowHTTP1`. It need not be listening yet, and is left open by `close`. */
  readonly server: NodeOnly<"HttpServer">;
  /** The URL path to serve, such as `"/ucx"`. Default: every path that no other listener has. */
  readonly path?: string | undefined;
  /** Decides on each upgrade request that has passed the check of its origin. Default: admit it. */
  readonly authorize?:
    | ((request: NodeOnly<"UpgradeRequest">) => Authorization | PromiseLike<Authorization>)
    | undefined;
  /** Other origins whose pages may connect, such as `["https://app.example"]`, or `["*"]` for any. Default: none. */
  readonly origins?: readonly string[] | undefined;
  /** Lets clients reach this worker's mapped memory, unless `authorize` says otherwise. Default: false. */
  readonly grantMemory?: boolean | undefined;
}

/** Options for a `connect` by URL. */
export interface WebConnectOptions {
  /** With `url`: lets the server reach this worker's mapped memory. Default: false. */
  readonly grantMemory?: boolean | undefined;
  /** With `url`, in Node: headers for the upgrade request, such as `authorization`. */
  readonly headers?:
    | Readonly<Record<string, string | number | string[] | undefined>>
    | Iterable<readonly [string, string]>
    | undefined;
  /** With a `wss:` URL, in Node: options for `tls.connect`, such as `ca`, `cert` and `key`. */
  readonly tls?: NodeOnly<"TlsOptions"> | undefined;
}

/** An option that guards a connection must never be dropped in silence. */
export function refuseOptions(options: object, names: readonly string[], because: string): void {
  const stray = names.find((name) => (options as Record<string, unknown>)[name] !== undefined);
  if (stray !== undefined) throw invalid(`${stray} ${because}`);
}

export function siteArgument(options: WebListenOptions, reporter: Reporter): WebSite {
  const { server, path } = options;
  // The transport that takes this server is the one that makes an UpgradeRequest.
  const hook = options.authorize as ((request: WebRequest) => unknown) | undefined;
  const grantMemory = grantArgument(options.grantMemory);
  refuseOptions(
    options,
    ["host", "port", "socketPath"],
    "does not go with server, which has its own",
  );
  if (path !== undefined && !/^\/[^?#]*$/.test(textArgument(path, "path")))
    throw invalid(`path must start with "/" and have no query, not ${show(path)}`);
  const authorize = hook === undefined ? hook : handlerArgument(reporter, hook, "authorize");
  const passes = originCheck(options.origins, reporter);
  const decide = async (request: WebRequest): Promise<WebAdmission | undefined> =>
    admissionOf(authorize ? await authorize(request) : true, grantMemory);
  return {
    server,
    path,
    async admit(request) {
      if (!passes(request)) return undefined;
      // What is thrown goes to `onError`, and leaves no admission.
      return (await reporter.call(decide, request)) as WebAdmission | undefined;
    },
  };
}

export function dialArgument(target: string | URL, options: WebConnectOptions): WebDial {
  const url = URL.canParse(String(target)) ? new URL(String(target)) : undefined;
  // As `ws` and browsers do.
  if (url && /^https?:$/.test(url.protocol)) url.protocol = url.protocol.replace("http", "ws");
  if (url?.protocol !== "ws:" && url?.protocol !== "wss:")
    throw invalid(`url must be a ws: or wss: URL, not ${show(String(target))}`);
  if (url.protocol === "ws:") refuseOptions(options, ["tls"], "needs a wss: URL");
  url.hash = "";
  return {
    url,
    grantMemory: grantArgument(options.grantMemory),
    headers: headersArgument(options.headers),
    tls: objectArgument(options.tls, "tls"),
  };
}

/** Throws for an answer that might mean either, such as `{ ok: false }` or an empty list of rows. */
function admissionOf(answer: unknown, byDefault: boolean): WebAdmission | undefined {
  if (!answer) return undefined;
  if (answer === true) return { grantMemory: byDefault, context: undefined };
  const flaw = flawOf(answer);
  if (flaw !== undefined) {
    const wanted = "true, false or { grantMemory, context }";
    throw invalid(`authorize must answer ${wanted}, not ${flaw}; the client is refused`);
  }
  const { grantMemory = byDefault, context } = answer as Record<string, unknown>;
  return { grantMemory: grantArgument(grantMemory), context };
}

/** Shows no value, as an answer may hold a token. */
function flawOf(answer: unknown): string | undefined {
  if (typeof answer !== "object") return `a ${typeof answer}`;
  const parent = Object.getPrototypeOf(answer) as object | null;
  if (parent !== null && Object.getPrototypeOf(parent) !== null)
    return Array.isArray(answer) ? "an array" : "an instance of a class";
  const stray = Object.keys(answer as object).find(
    (key) => key !== "grantMemory" && key !== "context",
  );
  return stray === undefined ? undefined : `an object with the key ${show(stray)}`;
}

/** A `Headers` or a `Map` has no fields of its own. */
function headersArgument(value: WebConnectOptions["headers"]): WebDial["headers"] {
  const headers = objectArgument(value, "headers");
  if (!headers) return undefined;
  const entries = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
  return Object.fromEntries(entries.filter(([, each]) => each !== undefined)) as WebDial["headers"];
}

function grantArgument(value: unknown = false): boolean {
  return choiceArgument(value, "grantMemory", [true, false]);
}

function objectArgument<T>(value: T, name: string): T {
  if (value === undefined || (typeof value === "object" && value !== null)) return value;
  throw invalid(`${name} must be an object, not ${show(value)}`);
}
