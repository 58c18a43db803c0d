// Compiled against the installed declarations, for Node and for browsers, and never run.
import { createWorker } from "ucxjs";
import {
  createClient,
  RemoteError,
  serve,
  type Call,
  type CallArguments,
  type CallName,
  type Client,
  type ResultOf,
} from "ucxjs/rpc";

const api = {
  add: ({ a, b }: { a: number; b: number }) => a + b,
  ping: async () => "pong" as const,
  greet: (name?: string) => `hello, ${name}`,
  fail(): never {
    throw new Error();
  },
  async *rows(limit: number, { signal }: Call) {
    if (!signal.aborted) yield { limit };
  },
  total: async (numbers: AsyncIterable<number>) => [numbers].length,
  version: 3,
};
declare const numbers: AsyncGenerator<number>, words: AsyncIterable<string>;
declare class Counter {
  add(step: number): Promise<bigint>;
  merge(other: Counter): void;
  private reset(): void;
}

const worker = await createWorker();
await using server = serve(await worker.listen(), api, { maxConcurrentCalls: undefined });
serve(worker, { name: (_: undefined, { endpoint, metadata }) => endpoint.name + metadata.id });
serve(worker, new Counter(), { methods: ["add"] });
await using client = createClient<typeof api>(({ signal }) => worker.connect({ port: 1, signal }));

export const sum: number = await client.call("add", { a: 1, b: 2 }, { metadata: { id: "1" } });
export const pong: "pong" = await client.call("ping");
await client.call("ping", undefined, { signal: AbortSignal.timeout(1) });
await Promise.all([client.call("greet"), client.call("greet", "you"), client.call("fail")]);
for await (const { limit } of client.stream("rows", 1)) limit.toFixed();
await client.call("total", numbers).catch((error) => error instanceof RemoteError && error.code);
const endpoint = await worker.connect({ port: 1 });
export const count: bigint = await createClient<Counter>(endpoint).call("add", 1);
await createClient(endpoint).call("anything", 1);
await server.close({ signal: AbortSignal.timeout(1) });

// @ts-expect-error The second parameter is the call.
serve(worker, { add: (a: number, b: number) => a + b });
// @ts-expect-error It has to be awaited.
serve(worker, Promise.resolve(api));
// @ts-expect-error There is no such method.
await client.call("ad", { a: 1, b: 2 });
// @ts-expect-error That is no method.
await client.call("version");
// @ts-expect-error The argument has the wrong type.
await client.call("add", { a: 1, b: "2" });
// @ts-expect-error The argument is missing.
await client.call("add");
// @ts-expect-error Options come third, even for a method without an argument.
await client.call("ping", { signal: AbortSignal.timeout(1) });
// @ts-expect-error The stream has the wrong items.
await client.call("total", words);
// @ts-expect-error The result is a number.
export const text: string = await client.call("add", { a: 1, b: 2 });
// @ts-expect-error It gives a stream.
await client.call("rows", 1);
// @ts-expect-error It gives one result.
client.stream("add", { a: 1, b: 2 });
// @ts-expect-error An item has no such field.
for await (const row of client.stream("rows", 1)) void row.name;
// @ts-expect-error Metadata is strings.
await client.call("ping", undefined, { metadata: { id: 1 } });
// @ts-expect-error Without a type, a result is unknown.
(await createClient(endpoint).call("anything")).toFixed();

// A value has the type in which it arrives.
type Json = null | number | string | Json[] | { [key: string]: Json };
declare class Account {
  balance: number;
  site: URL;
  parent?: Account;
  close(): void;
}
interface Bank {
  open(owner: { name: string; since: Date }): Account;
  list(): AsyncIterable<Map<string, [Account, Uint8Array]>>;
  audit(account: Account): void;
  echo(value: Json): Json;
  log(error: Error & { code: string }): { name: string; message: string; id: number };
  last(): Error & { input: string };
}
declare const bank: Bank, local: Account, json: Json, coded: Error & { code: string };
const teller = createClient<Bank>(endpoint);
const account = await teller.call("open", { name: "a", since: new Date() });
export const fields: [number, string, number | undefined] = [
  account.balance,
  account.site,
  account.parent?.balance,
];
for await (const map of teller.stream("list"))
  map.get("a")?.[1].subarray(map.get("a")?.[0].balance);
export const echoed: Json = await teller.call("echo", json);
export const id: number = (await teller.call("log", coded)).id;
serve(worker, bank, { methods: ["open", "list", "echo", "log", "last"] });
export const quota: Error = new RemoteError("over quota", { code: "E_QUOTA", limit: 10 });

// @ts-expect-error An instance arrives as its fields.
account.close();
// @ts-expect-error A URL arrives as what its toJSON gives.
void account.site.host;
// @ts-expect-error The handler would get no Account.
await teller.call("audit", local);
// @ts-expect-error Likewise.
serve(worker, bank, { methods: ["audit"] });
// @ts-expect-error Likewise.
serve(worker, { host: (url: URL) => url.host });
// @ts-expect-error An error's fields may stay with the server.
export const input: string = (await teller.call("last")).input;
// @ts-expect-error That method is private.
serve(worker, new Counter(), { methods: ["reset"] });

// Lists, deadlines and interceptors.
const dial = () => worker.connect({ port: 1 });
const gateway = createClient<typeof api>([dial, dial], {
  timeoutMs: 5000,
  maxCallsPerServer: 1,
  intercept: (argument, call, next) =>
    next(argument, { ...call, metadata: { ...call.metadata, token: call.method } }),
});
await gateway.call("ping", undefined, { timeoutMs: 500 });
export const ready = gateway.stats().filter(({ state, calls }) => state === "ready" && calls > 0);
const shop = {
  who: (_: undefined, { user, draining }: Call & { user: string }) => user + draining.aborted,
};
serve(worker, api, {
  maxWaitingCalls: 100,
  intercept: async (argument, call, next) =>
    await next(argument, { ...call, extra: call.deadline }),
});
serve(
  worker,
  { ...api, ...shop },
  { intercept: (argument, call, next) => next(argument, { ...call, user: "ada" }) },
);
serve(worker, shop, {
  methods: ["who"],
  intercept: (argument, call, next) => next(argument, { ...call, user: "ada" }),
});
export const who: string = await createClient<typeof shop>(dial).call("who");

function logged<Name extends CallName<typeof api>>(
  method: Name,
  ...rest: CallArguments<(typeof api)[Name]>
) {
  return gateway.call(method, ...rest);
}
async function retried<Api, Name extends CallName<Api>>(
  to: Client<Api>,
  method: Name,
  ...rest: CallArguments<Api[Name]>
): Promise<ResultOf<Api[Name]>> {
  return to.call(method, ...rest).catch(() => to.call(method, ...rest));
}
export const sums: number[] = [
  await logged("add", { a: 1, b: 2 }),
  await retried(gateway, "add", { a: 1, b: 2 }),
];

// @ts-expect-error The wrapper checks the argument too.
await logged("add", { a: 1 });
// @ts-expect-error Nothing gives the handler its user.
serve(worker, shop);
// @ts-expect-error Nor does this interceptor.
serve(worker, shop, { intercept: (argument, call, next) => next(argument, call) });
