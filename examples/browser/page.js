// Times active messages from this page to the relay, and through it to a native UCX process.
import { createWorker } from "ucxjs/browser";

const PATHS = [
  { id: 1, name: "relay" },
  { id: 2, name: "native" },
];
const PAUSE_MS = 30;
const KEPT_SAMPLES = 120;

const status = document.querySelector("#status");
const worker = await createWorker();

/** Milliseconds for one message to come back. Rejects if the endpoint ends first. */
async function roundTrip(endpoint, id, signal) {
  const sent = crypto.getRandomValues(new Uint8Array(64));
  const { promise, resolve, reject } = Promise.withResolvers();
  const stop = worker.onAm(id, resolve);
  signal.onabort = () => reject(signal.reason);
  const start = performance.now();
  const [{ data }] = await Promise.all([promise, endpoint.amSend(id, sent)]).finally(stop);
  const ms = performance.now() - start;
  if (data.join() !== sent.join()) throw new Error("the echo differs from what was sent");
  return ms;
}

function show(name, samples, count) {
  const sorted = samples.toSorted((a, b) => a - b);
  const [median, slowest] = [sorted[sorted.length >> 1], sorted.at(-1)];
  const part = (selector) => document.querySelector(`#${name} ${selector}`);
  part(".median").textContent = `${median.toFixed(1)} ms`;
  part(".detail").textContent =
    `median of the last ${samples.length}; slowest ${slowest.toFixed(1)} ms`;
  part(".count").textContent = count;
  const points = samples.map((ms, index) => `${index},${1 - ms / (slowest || 1)}`);
  part("polyline").setAttribute("points", points.join(" "));
}

try {
  const url = new URL("/ucx", location.href.replace(/^http/, "ws"));
  const endpoint = await worker.connect({ url });
  const ended = new AbortController();
  endpoint.closed.then(({ error }) => ended.abort(error ?? new Error("the relay closed")));
  status.textContent = `Connected to ${url} over ${endpoint.lanes[0].transport}`;

  const history = { relay: [], native: [] };
  for (let count = 1; ; count++) {
    for (const { id, name } of PATHS) {
      const ms = await roundTrip(endpoint, id, ended.signal);
      history[name] = [...history[name], ms].slice(-KEPT_SAMPLES);
      show(name, history[name], count);
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
} catch (error) {
  // Always as text, never as HTML: a message can quote the peer.
  status.textContent = `Stopped: ${error.message}`;
  status.className = "stopped";
}
