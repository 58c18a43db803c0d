// A server in a process of its own, and what /proc shows of a process's shared memory.
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { expectBytes, MIB, pattern } from "./bytes.js";
import { inProcess } from "./elsewhere.js";

/** Runs in the child. It returns every message, and says how each endpoint has ended. */
async function echoServer(ucx, { options, listen, uid }, { tell }) {
  if (uid) process.setuid(uid);
  const worker = await ucx.createWorker(options);
  const listener = await worker.listen(listen);
  worker.onTag(1, ({ data, endpoint }) => endpoint.tagSend(1, data).catch(() => {}));
  worker.onTag(2, ({ endpoint }) => endpoint.tagSendObject(2, endpoint.explain()));
  tell({ port: listener.port, address: [...(await worker.getAddress())] });
  for await (const request of listener)
    void request.accept().closed.then(({ error }) => tell(error?.message ?? "closed"));
}

export async function startEchoServer(data = {}, shell?) {
  const server = inProcess(echoServer, data, shell);
  const { port, address } = await server.heard();
  return { ...server, pid: server.child.pid, port, address: Uint8Array.from(address) };
}

export async function expectEcho(endpoint, sizes = [0, 8, 100_000, 3 * MIB]) {
  for (const size of sizes) {
    const data = pattern(size, size);
    const [echo] = await Promise.all([endpoint.tagRecv(1), endpoint.tagSend(1, data)]);
    expectBytes(echo.data, data);
  }
}

export function mappedRings(pid: number | "self" = "self") {
  return readFileSync(`/proc/${pid}/maps`, "utf8").match(/^.*memfd:ucxjs.*$/gm) ?? [];
}

/** What each descriptor leads to. */
export function descriptors(pid: number | "self" = "self") {
  return readdirSync(`/proc/${pid}/fd`).flatMap((fd) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`);
    } catch {
      return []; // Closed meanwhile, as the listing's own is.
    }
  });
}

export function touchedSharedBytes(pid) {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  return 1024 * Number(/RssShmem:\s*(\d+)/.exec(status)[1]);
}
