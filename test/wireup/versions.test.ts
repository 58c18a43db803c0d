import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { EMPTY } from "../../src/base/bytes.js";
import { encode } from "../../src/base/writer.js";
import { decodeAddress } from "../../src/index.js";
import { FrameId } from "../../src/protocols/wire/frame-ids.js";
import { ownEntries, PROTOCOL_VERSION } from "../../src/wireup/address/own-entries.js";
import { WORKER_FORM, writeAddress } from "../../src/wireup/address/packed-address.js";
import { tcpEntry } from "../../src/wireup/address/tcp-entry.js";
import { encodeRefusal, readFailure } from "../../src/wireup/extended/greeting.js";
import { encodeFrame, Handshake } from "../../src/wireup/handshake.js";
import { encodeMagic } from "../../src/wireup/native/connection-packet.js";
import {
  encodeListenerMessage,
  readListenerMessage,
} from "../../src/wireup/native/listener-message.js";
import { httpServer, urlOf } from "../support/http.js";
import { testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";

// The peer of another version is a script, on the bare pipes of a worker's transports.

const { signal } = new AbortController();
const LOOPBACK = { host: "127.0.0.1", port: 0 };
const transportsOf = async () => (await testWorker()).parts.wireup.here;
const shortcutOf = (here, name) => here.shortcuts.find((each) => each.name === name);
const addressOf = (uuid, entries) =>
  encode((out) => writeAddress(out, { uuid, entries }, WORKER_FORM));

function socketPath() {
  const folder = mkdtempSync(join(tmpdir(), "ucxjs-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return join(folder, "socket");
}

function closedAtEnd(resource) {
  onTestFinished(() => resource.close());
  return resource;
}

const scriptOn = (pipe) => closedAtEnd(new Handshake(pipe));

const byShortcut = (name) => ({
  async dial(here, worker) {
    const { uuid } = decodeAddress(await worker.getAddress());
    return scriptOn(await shortcutOf(here, name).connect(uuid, signal));
  },
  async serve(here, onScript) {
    await shortcutOf(here, name).listen((pipe) => onScript(scriptOn(pipe)));
    return { address: addressOf(here.uuid, ownEntries([shortcutOf(here, name)])) };
  },
});

/** Each gives a script that has come as far as the Hello, as the dialler and as the answerer. */
const WAYS = {
  port: {
    async dial(here, worker) {
      const { host, port } = await worker.listen();
      const script = scriptOn(await here.network.connect({ host, port }, signal));
      script.write(encodeListenerMessage({ status: 0, mark: "offer", data: EMPTY }));
      await readListenerMessage(script, signal);
      return script;
    },
    async serve(here, onScript) {
      const server = await here.network.listen(LOOPBACK, async (pipe) => {
        const script = scriptOn(pipe);
        await readListenerMessage(script, signal);
        script.write(encodeListenerMessage({ status: 0, mark: "answer", data: EMPTY }));
        onScript(script);
      });
      return { port: closedAtEnd(server).port };
    },
  },
  socketPath: {
    async dial(here, worker) {
      const { host } = await worker.listen({ socketPath: socketPath() });
      return scriptOn(await here.local.connect(host, signal));
    },
    async serve(here, onScript) {
      const server = await here.local.listen(socketPath(), (pipe) => onScript(scriptOn(pipe)));
      return { socketPath: closedAtEnd(server).host };
    },
  },
  URL: {
    async dial(here, worker) {
      const url = new URL(urlOf(await worker.listen({ server: await httpServer() })));
      return scriptOn(await here.web.connect({ url }, signal));
    },
    async serve(here, onScript) {
      const site = { server: await httpServer(), admit: async () => ({}) };
      const server = await here.web.listen(site, (pipe) => onScript(scriptOn(pipe)));
      return { url: urlOf(closedAtEnd(server)) };
    },
  },
  "address over tcp": {
    async dial(here, worker) {
      const [{ host, port }] = decodeAddress(await worker.getAddress()).entries;
      const script = scriptOn(await here.network.connect({ host, port }, signal));
      script.write(encodeMagic());
      return script;
    },
    async serve(here, onScript) {
      const server = await here.network.listen(LOOPBACK, async (pipe) => {
        const script = scriptOn(pipe);
        await script.read(8, signal);
        onScript(script);
      });
      const entries = [tcpEntry(closedAtEnd(server), here.network.identity), ...ownEntries([])];
      return { address: addressOf(here.uuid, entries) };
    },
  },
  "address over ipc": byShortcut("ipc"),
  "address over shm": byShortcut("shm"),
};

const naming = (dialler, answerer) =>
  new RegExp(
    `dialling worker speaks version ${dialler} .* version ${answerer};.* extensions: false`,
  );

describe.each(Object.entries(WAYS))("by %s", (_, { dial, serve }) => {
  /** Dials a script that gives `answer` to the Hello. */
  async function dialScript(answer) {
    const scripts = [];
    const target = await serve(await transportsOf(), async (script) => {
      const { id, frame } = await script.readFrame(signal);
      scripts.push({ script, start: [id, frame.u8()] });
      script.write(answer);
    });
    const ready = (await testWorker()).connect(target).then((endpoint) => endpoint.ready);
    const error = await failure(ready, "UCS_ERR_UNSUPPORTED");
    expect(scripts.map(({ start }) => start)).toEqual([[64, PROTOCOL_VERSION]]);
    return { error, script: scripts[0].script };
  }

  describe.each([PROTOCOL_VERSION - 1, PROTOCOL_VERSION + 1])("version %i", (version) => {
    test("is refused by name when it dials, whatever follows its version, with one warning", async () => {
      const warnings: string[] = [];
      const worker = await testWorker({ onWarning: ({ message }) => warnings.push(message) });
      for (let count = 0; count < 2; count++) {
        const script = await dial(await transportsOf(), worker);
        script.write(encodeFrame(64, (out) => out.u8(version)));
        const { id, frame } = await script.readFrame(signal);
        expect(id).toBe(66);
        expect(readFailure(frame, "refused")).toMatchObject({
          code: "UCS_ERR_UNSUPPORTED",
          message: expect.stringMatching(naming(version, PROTOCOL_VERSION)),
        });
      }
      expect(warnings).toEqual([expect.stringMatching(naming(version, PROTOCOL_VERSION))]);
    });

    test("is left, and told why, if it accepts us", async () => {
      const { error, script } = await dialScript(
        encodeFrame(FrameId.Welcome, (out) => out.u8(version)),
      );
      expect(error.message).toMatch(naming(PROTOCOL_VERSION, version));
      const { id, frame } = await script.readFrame(signal);
      expect(id).toBe(FrameId.Fault);
      expect(readFailure(frame, "ended").message).toMatch(naming(PROTOCOL_VERSION, version));
    });
  });

  test("a later version's refusal is shown", async () => {
    const { error } = await dialScript(encodeRefusal(-22, "version 2 and version 9"));
    expect(error.message).toContain("version 2 and version 9");
  });
});
