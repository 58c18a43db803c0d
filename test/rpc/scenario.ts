// Random calls, streams and messages, beside idle and greedy peers, while links stall and are cut and
// servers drain, die and restart. Some runs have a list of servers, with limits and deadlines.
import { inspect } from "node:util";
import { watchInvariants } from "../../src/base/invariant.js";
import { UcxError } from "../../src/index.js";
import { createClient, RemoteError, serve } from "../../src/rpc.js";
import { Random } from "../support/simulation/random.js";
import { createSimulation } from "../support/simulation/simulation.js";
import { clientOn } from "./simulated-client.js";

const PORT = 7000;
/** Longer than every deadline, one after another. */
const SETTLE_MS = 30_000;
const TIMING = {
  keepalive: { intervalMs: 1000, timeoutMs: 1000 },
  timeouts: { connectMs: 20_000, handshakeMs: 1000, closeMs: 2000 },
};
const [READ, UNREAD] = [1, 2];
const ABORTED = Symbol("aborted");

const fillOf = (id, index) => (id * 7 + index) % 251;

class Scenario {
  readonly violations: string[] = [];
  private readonly simulation;
  private readonly random;
  /** Whether faults may cost a call, or only time. */
  private readonly harsh;
  /** With them, a client's share of a small server still holds its longest call. */
  private readonly hasBystanders;
  private readonly workers = [];
  private readonly clients = [];
  private readonly calls = [];
  private readonly restarts = [];
  private readonly servers = [];
  private readonly dead = new Set();
  /** The workers of peers that take all they can, or have fallen idle. */
  private readonly bystanders = [];
  private readonly bystanderNames = /greedy|idle/;
  private readonly lastStarted = new Map();
  private readonly messages = { sent: 0, received: 0 };
  private settling = false;
  /** By replica: its server, unless that is being replaced. */
  private readonly current = [];
  private readonly replicas;
  /** Handlers and sources that have begun and not ended. */
  private active = 0;

  constructor(
    seed: number,
    private readonly log: (line: string) => void,
  ) {
    const random = (this.random = new Random(seed));
    this.harsh = random.chance(0.6);
    this.hasBystanders = random.chance(0.3);
    this.replicas = random.pick([1, 1, 2, 3]);
    this.simulation = createSimulation(seed, {
      operationsPerSlice: random.pick([3, 30, 1000]),
      link: () => ({
        bufferBytes: random.pick([4096, 65_536, 1 << 20]),
        latencyMs: random.pick([0.02, 0.5]),
        pieceBytes: random.pick([5000, 1 << 20]),
        splitChance: random.pick([0, 0.3]),
      }),
    });
    this.simulation.clock.onCrash = (error) => this.check(false, `a crash: ${error.stack}`);
    watchInvariants((what) => this.check(false, `invariant: ${what}`));
  }

  async run(): Promise<void> {
    const { random, simulation } = this;
    for (let replica = 0; replica < this.replicas; replica++) await this.startServer(replica);
    for (let left = random.between(1, 3); left > 0; left--) await this.addClient();
    for (let steps = random.between(5, 40); steps > 0; steps--) {
      if (random.chance(0.6)) await this.pause();
      if (random.chance(0.15)) this.disturb();
      else if (this.hasBystanders && this.bystanders.length < 5 && random.chance(0.2))
        await this.addBystander();
      else for (let left = random.chance(0.03) ? 90 : 1; left > 0; left--) this.call(left > 1);
    }
    this.note("faults stop");
    this.settling = true;
    for (const { wires } of simulation.network.links) wires.forEach((wire) => wire.disarm());
    await simulation.sleep(SETTLE_MS);
    this.verifyCalls();
    for (const worker of this.bystanders) await worker.close({ force: true });
    for (const { worker } of this.servers)
      if (!this.dead.has(worker)) worker.onTag(UNREAD, () => {});
    await simulation.sleep(3000);

    await this.within(
      "a call after the faults",
      this.clients.map((client) => client.call("ping")),
    );
    await simulation.sleep(100); // A server that was down is dialled beside that call.
    for (const { calls } of this.clients.flatMap((client) => client.stats()))
      this.check(calls === 0, `${calls} calls still count against a server`);
    for (const worker of this.workers.filter((worker) => !this.dead.has(worker))) {
      const { pending, retainedBytes } = worker.stats();
      this.check(
        pending.length + retainedBytes === 0,
        `${retainedBytes} bytes and ${inspect(pending)} are left`,
      );
    }
    await this.within("a restart", this.restarts);
    await this.within(
      "a close",
      [...this.clients, ...this.current.map(({ server }) => server)].map((each) => each.close()),
    );
    await simulation.sleep(1000);
    for (const worker of this.workers) {
      const held = simulation.resourcesOf(worker);
      this.check(held.timers + held.sockets + held.ports === 0, `${JSON.stringify(held)} are left`);
    }
    const expected = ({ code, message }) =>
      this.bystanderNames.test(message) ||
      (code === "UCS_ERR_EXCEEDS_LIMIT" && /held back/.test(message));
    for (const warning of simulation.warnings)
      this.check(this.harsh || expected(warning), `${warning}`);
  }

  stop(): void {
    this.simulation.stop();
  }

  private note(line: string): void {
    this.log(`${this.simulation.now.toFixed(3)} ${line}`);
  }

  private check(holds: boolean, otherwise: string): void {
    if (!holds) this.note(`VIOLATION ${this.violations.push(otherwise)}: ${otherwise}`);
  }

  private pause(): Promise<void> {
    return this.simulation.sleep(this.random.magnitude(2000) / 100);
  }

  private async within(what: string, promises): Promise<void> {
    const late = this.simulation.sleep(SETTLE_MS).then(() => "hangs");
    const outcome = await Promise.race([Promise.all(promises).then(() => "", String), late]);
    this.check(outcome === "", `${what}: ${outcome}`);
  }

  private async createWorker() {
    const { random } = this;
    const tcp = { maxSendFrameBytes: random.pick([1024, 65_536]) };
    const limits = {
      maxWorkerBytes: random.pick([this.hasBystanders ? 2 ** 23 : 2 ** 21, 2 ** 30]),
    };
    const onError = (error) => {
      this.check(error.message === "asked for", `onError got ${error.stack}`);
      if (error.id !== undefined) this.calls[error.id].reports++;
    };
    const worker = await this.simulation.createWorker({ ...TIMING, tcp, limits, onError });
    this.workers.push(worker);
    return worker;
  }

  private async startServer(replica: number): Promise<void> {
    const worker = await this.createWorker();
    const maxConcurrentCalls = this.random.pick([1, 4, Infinity]);
    const options = {
      maxConcurrentCalls,
      maxCallBytes: this.random.pick([500_000, undefined]),
      maxWaitingCalls: this.random.pick([2, 50, undefined, undefined, undefined]),
    };
    const server = serve(
      await worker.listen({ port: PORT + replica }),
      this.api(maxConcurrentCalls),
      options,
    );
    worker.onTag(READ, ({ data }) => {
      this.check(
        data.every((byte) => byte === data.length % 251),
        "a message is wrong",
      );
      this.messages.received++;
    });
    this.servers.push((this.current[replica] = { worker, server, options }));
    this.note(`server ${replica} starts with ${JSON.stringify(options)}`);
  }

  private async addClient(): Promise<void> {
    const worker = await this.createWorker();
    const dialTo =
      (replica) =>
      async ({ signal }) => {
        const endpoint = await worker.connect({ port: PORT + replica, signal });
        serve(endpoint, { echo: (value) => value });
        if (!this.settling) void this.chatter(endpoint);
        return endpoint;
      };
    const dials = Array.from({ length: this.replicas }, (_, replica) => dialTo(replica));
    const maxCallsPerServer = this.random.pick([1, 5, Infinity, Infinity, Infinity]);
    const intercept = this.random.pick([
      undefined,
      (argument, call, next) => next(argument, { ...call }),
    ]);
    const client = clientOn(this.simulation, worker, dials, { maxCallsPerServer, intercept });
    this.clients.push(Object.assign(client, { maxCallsPerServer }));
  }

  /** Tag messages beside the calls. Those that a flush has vouched for are due at their handler. */
  private async chatter(endpoint): Promise<void> {
    for (let left = this.random.magnitude(20) - 1; left > 0 && endpoint.state === "open"; left--) {
      const length = this.random.magnitude(400_000);
      this.active++;
      try {
        await endpoint.tagSend(READ, new Uint8Array(length).fill(length % 251));
        await endpoint.flush();
        this.messages.sent++;
      } catch (error) {
        this.check(error.code !== "UCS_ERR_EXCEEDS_LIMIT", `a message failed: ${error}`);
      }
      this.active--;
      await this.pause();
    }
  }

  /** A greedy peer fills every flow that it has, and reads nothing. An idle one has had large windows. */
  private async addBystander(): Promise<void> {
    const { random, simulation } = this;
    const name = random.pick(["greedy", "idle"]);
    const options = this.current[0]?.options;
    // Handlers that never finish would take the few places for good.
    if (options?.maxConcurrentCalls !== Infinity) return;
    const worker = await simulation.createWorker({ ...TIMING, name, onWarning() {}, onError() {} });
    this.bystanders.push(worker);
    this.note(`a ${name} peer joins`);
    const endpoint = await worker.connect({ port: PORT }).catch(() => undefined);
    if (!endpoint) return;
    const client = createClient(endpoint);
    const bytes = new Uint8Array(random.pick([10, 30_000, 100_000]));
    const ignore = (promise) => void promise.catch(() => {});
    for (let left = 40; left > 0; left--) {
      ignore(client.call(name === "idle" ? "ping" : "keep", bytes));
      if (name === "idle") continue;
      ignore(endpoint.tagSend(UNREAD, bytes));
      ignore(client.stream("flood", bytes.length).next());
    }
  }

  private disturb(): void {
    const { random, simulation, harsh } = this;
    const replica = random.between(0, this.replicas - 1);
    const current = this.current[replica];
    const links = simulation.network.links.filter(({ open }) => open);
    const wire = links.length > 0 && random.pick(random.pick(links).wires);
    if (wire && random.chance(0.35)) simulation.clock.after(random.magnitude(40), wire.stall());
    else if (wire && harsh && random.chance(0.6)) {
      const link = links.find(({ wires }) => wires.includes(wire));
      wire.afterBytes(random.magnitude(200_000), () => {
        this.note("a link is cut");
        if (random.chance(0.3)) simulation.clock.after(5000, link.stall());
        else link.reset();
      });
    } else if (current) {
      const force = harsh && random.chance(0.5);
      this.note(`server ${replica} ${force ? "dies" : "drains"}`);
      this.current[replica] = undefined;
      if (force) this.dead.add(current.worker);
      const stopped = force ? current.worker.close({ force }) : current.server.close();
      this.restarts.push(
        stopped,
        this.pause().then(() => this.startServer(replica)),
      );
    }
  }

  /** Item `index` of a call says which it is, and so does each of its bytes. */
  private item({ id, size }, index: number) {
    return { id, index, bytes: new Uint8Array(size).fill(fillOf(id, index)) };
  }

  private checkItem(call, index: number, item): void {
    const { bytes } = item;
    const intact =
      bytes.length === call.size && Buffer.compare(bytes, this.item(call, index).bytes) === 0;
    this.check(
      item.id === call.id && item.index === index && intact,
      `item ${index} of call ${call.id} is wrong`,
    );
  }

  private async *source(call) {
    this.active++;
    try {
      for (let index = 0; index < call.length; index++) {
        if (this.random.chance(0.05)) await this.pause();
        const item = this.item(call, index);
        yield item;
        item.bytes.fill(255);
      }
    } finally {
      this.active--;
    }
  }

  /** Gives whether it read to the end. */
  private async read(call, items, most = Infinity): Promise<boolean> {
    let index = 0;
    for await (const item of items) {
      this.checkItem(call, index++, item);
      if (index >= most) return false;
      if (this.random.chance(0.05)) await this.pause();
    }
    this.check(index === call.length, `a stream of call ${call.id} ended after ${index} items`);
    return true;
  }

  private api(maxConcurrentCalls: number) {
    let running = 0;
    const begin = ({ metadata }) => {
      const call = this.calls[Number(metadata.id)];
      this.check(++call.runs === 1, `call ${call.id} ran twice`);
      const line = `${this.clients.indexOf(call.client)} ${call.method}`;
      const inOrder =
        this.harsh || this.replicas > 1 || call.id > (this.lastStarted.get(line) ?? -1);
      this.check(inOrder, `call ${call.id} started after a later one of its client and method`);
      this.lastStarted.set(line, call.id);
      return call;
    };
    const counted = (work) => async (argument, context) => {
      this.check(++running <= maxConcurrentCalls, "too many handlers run");
      this.active++;
      try {
        return await work(begin(context), argument, context);
      } finally {
        this.active--;
        running--;
      }
    };
    return {
      ping() {},
      keep: (bytes, { signal }) =>
        new Promise((resolve) => signal.addEventListener("abort", () => resolve(bytes))),
      async *flood(length) {
        for (;;) yield new Uint8Array(length);
      },
      sync: (item, context) => (this.checkItem(begin(context), 0, item), item),
      slow: counted(async (call, item) => (await this.pause(), item)),
      back: counted((call, item, { endpoint, signal }) =>
        createClient(endpoint).call("echo", item, { signal }),
      ),
      throw: counted(async (call) => {
        if (this.random.chance(0.5)) await this.pause();
        throw new RemoteError("asked for", { id: call.id });
      }),
      hang: counted(
        (call, item, { signal }) =>
          signal.aborted || new Promise((resolve) => signal.addEventListener("abort", resolve)),
      ),
      up: counted(async (call, items) => (await this.read(call, items), this.item(call, 0))),
      down: (_, context) => this.source(begin(context)),
      both: (items, context) => (begin(context), items),
    };
  }

  private call(inBurst: boolean): void {
    const { random, calls, simulation } = this;
    const method = random.pick(["sync", "slow", "back", "throw", "hang", "up", "down", "both"]);
    const size =
      !inBurst && random.chance(0.15) ? random.between(60_000, 140_000) : random.magnitude(3000);
    const length = random.magnitude(size > 3000 || inBurst ? 4 : 150) - 1;
    const aborts = method === "hang" || random.chance(0.15);
    const call = {
      id: calls.length,
      method,
      size,
      length,
      runs: 0,
      reports: 0,
      outcome: undefined,
    };
    const controller = new AbortController();
    const timeoutMs = (call.timeoutMs = random.chance(0.1)
      ? random.magnitude(3000) / 100
      : undefined);
    const options = { signal: controller.signal, metadata: { id: String(call.id) }, timeoutMs };
    call.madeAt = simulation.now;
    calls.push(call);
    this.note(`call ${JSON.stringify(call)}`);
    if (aborts)
      simulation.clock.after(random.magnitude(3000) / 100, () => controller.abort(ABORTED));

    const client = (call.client = random.pick(this.clients));
    const argument = method === "up" || method === "both" ? this.source(call) : this.item(call, 0);
    const most = random.chance(0.2) ? random.between(1, length + 1) : Infinity;
    const done =
      method === "down" || method === "both"
        ? this.read(call, client.stream(method, argument, options), most)
        : client.call(method, argument, options).then((item) => this.checkItem(call, 0, item));
    argument.bytes?.fill(255);
    for (const { calls } of client.stats())
      this.check(calls <= client.maxCallsPerServer, `${calls} calls are under way at one server`);
    done.then(
      () => this.settle(call, "resolved", call.runs === 1 && method !== "throw"),
      (error) => this.settle(call, String(error), this.mayFail(call, error, aborts)),
    );
  }

  private mayFail(call, error, aborts: boolean): boolean {
    if (error === ABORTED) return aborts;
    if (error.id === call.id) call.reports++;
    if (error instanceof RemoteError) return error.id === call.id;
    if (!error.message.startsWith(`call "${call.method}"`)) return false;
    call.mustNotRun = /did not run/.test(error.message);
    if (error.code === "UCS_ERR_BUSY")
      return call.mustNotRun && this.servers.some(({ options }) => options.maxWaitingCalls);
    if (/\(timeoutMs\)/.test(error.message))
      return this.simulation.now - call.madeAt >= call.timeoutMs - 1e-6;
    const lost =
      /RESET|ENDPOINT_TIMEOUT|close made no progress|the peer ended the connection: the close was cut/;
    return this.harsh && error instanceof UcxError && lost.test(`${error.code} ${error.message}`);
  }

  private settle(call, outcome: string, allowed: boolean): void {
    this.note(`call ${call.id}: ${outcome}`);
    this.check(allowed, `call ${call.id} (${call.method}) must not end so: ${outcome}`);
    call.outcome = outcome;
  }

  private verifyCalls(): void {
    for (const { id, method, outcome, runs, reports, mustNotRun } of this.calls) {
      this.check(!mustNotRun || runs === 0, `call ${id} ran, but its error says that it did not`);
      this.check(outcome !== undefined, `call ${id} (${method}) hangs`);
      // An error that was written can be lost with its link.
      const due = method === "throw" ? runs : 0;
      const told = reports === due || (this.harsh && reports < due);
      this.check(told, `the error of call ${id} was told ${reports} times`);
    }
    const { sent, received } = this.messages;
    this.check(
      this.harsh || received >= sent,
      `${sent - received} flushed messages were never handled`,
    );
    this.check(this.active === 0, `${this.active} handlers or sources were never ended`);
  }
}

/** The promises that a run with this seed has broken. */
export async function runCallScenario(
  seed: number,
  log: (line: string) => void = () => {},
): Promise<string[]> {
  const scenario = new Scenario(seed, log);
  try {
    await scenario.run();
  } finally {
    scenario.stop();
  }
  return scenario.violations;
}
