// Serves a page, and relays its active messages to a native UCX process and back.
//
//   cc examples/browser/echo.c -o echo -lucp -lucs && ./echo 13337
//   node examples/browser/relay.js --ucx-port 13337
//
// Then open the address that it prints.
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { parseArgs } from "node:util";
import { createWorker } from "ucxjs";

/** The relay answers the first itself, and passes the second on. */
const TO_RELAY = 1;
const TO_NATIVE = 2;

const { values: options } = parseArgs({
  options: {
    port: { type: "string", default: "8080" },
    "ucx-host": { type: "string", default: "127.0.0.1" },
    "ucx-port": { type: "string", default: "13337" },
  },
});
const nativeListener = { host: options["ucx-host"], port: Number(options["ucx-port"]) };

/** The page imports the package as it is installed. With a bundler, none of this is needed. */
const PACKAGE = import.meta.resolve("ucxjs/browser");

function fileFor(path) {
  if (path === "/") return new URL("index.html", import.meta.url);
  if (path === "/page.js") return new URL("page.js", import.meta.url);
  const [, file] = /^\/ucxjs\/([\w-]+\.js)$/.exec(path) ?? [];
  return file && new URL(file, PACKAGE);
}

const server = createServer(async (request, response) => {
  const file = fileFor(request.url);
  const body = file && (await readFile(file).catch(() => undefined));
  const type = request.url === "/" ? "text/html" : "text/javascript";
  response.writeHead(body ? 200 : 404, { "content-type": `${type}; charset=utf-8` }).end(body);
});

/** Each page has its own connection to the native process. This maps each to the other. */
const partners = new WeakMap();
const worker = await createWorker();
worker.onAm(TO_RELAY, ({ data, endpoint }) => endpoint?.amSend(TO_RELAY, data));
worker.onAm(TO_NATIVE, ({ data, endpoint }) => partners.get(endpoint)?.amSend(TO_NATIVE, data));

async function relay(request) {
  const native = await worker.connect(nativeListener);
  const page = request.accept();
  partners.set(page, native).set(native, page);
  await Promise.race([page.closed, native.closed]);
  await Promise.all([page.close({ force: true }), native.close({ force: true })]);
}

// Without `origins`, only pages from this same server get in.
const listener = await worker.listen({ server, path: "/ucx" });
await once(server.listen(Number(options.port), "127.0.0.1"), "listening");
console.log(`Open http://127.0.0.1:${listener.port}/`);

for await (const request of listener) {
  relay(request).catch((error) => {
    console.error(error.message);
    request.reject();
  });
}
