// One run of a perftest client against a perftest server, each native or ucxjs.
import { compileCommand, iterationsIn, words } from "../cli/support.js";
import type { UcxInstallation } from "./support/installations.js";
import { type Host, startOn } from "./support/network.js";
import { type Child, freePort, type Outcome } from "./support/processes.js";

/** Which side ucxjs plays. */
export type Role = "client" | "server" | "neither";

export interface PairOptions {
  readonly ucx: UcxInstallation;
  readonly hosts: readonly [Host, Host];
  readonly role: Role;
  readonly clientOptions: string;
  readonly serverOptions?: string;
  /** Variables for the native side alone. */
  readonly nativeEnv?: Readonly<Record<string, string>>;
  readonly ucxjsEnv?: Readonly<Record<string, string>>;
  readonly deadlineMs?: number;
}

export interface PairOutcome {
  readonly client: Outcome;
  readonly server: Outcome;
  /** Both exited with 0, and the client reported ITERATIONS for each test. */
  readonly passed: boolean;
  readonly transcript: string;
}

export const ITERATIONS = 10;
const ucxjsPerftest = [...compileCommand(), "perftest"];

export async function startPair(options: PairOptions): Promise<{ client: Child; server: Child }> {
  const { ucx, hosts, role, clientOptions, serverOptions = "", deadlineMs } = options;
  const [serverHost, clientHost] = hosts;
  const port = await freePort();
  const startSide = (side: Role, host: Host, line: string): Child => {
    const program = side === role ? ucxjsPerftest : [ucx.bin("ucx_perftest")];
    return startOn(host, [...program, ...words(`-p ${port} ${line}`)], {
      env: { ...ucx.env, ...(side === role ? options.ucxjsEnv : options.nativeEnv) },
      deadlineMs,
    });
  };

  const server = startSide("server", serverHost, serverOptions);
  await server.waitForPort(port);
  const version = role === "client" ? `--ucx-version ${ucx.version}` : "";
  const line = `${serverHost.ip} ${version} -n ${ITERATIONS} -w 2 -v ${clientOptions}`;
  return { server, client: startSide("client", clientHost, line) };
}

export async function runPair(options: PairOptions): Promise<PairOutcome> {
  const pair = await startPair({ ...options, clientOptions: `-f ${options.clientOptions}` });
  const [client, server] = await Promise.all([pair.client.exited, pair.server.exited]);
  const rows = iterationsIn(client.stdout);
  const reported = rows.length > 0 && rows.every((iterations) => iterations === ITERATIONS);
  const tell = (side: string, { code, signal, output }: Outcome) =>
    `The ${side} ended with ${code ?? signal}:\n${output}`;
  return {
    client,
    server,
    passed: client.code === 0 && server.code === 0 && reported,
    transcript: `${tell("client", client)}\n${tell("server", server)}`,
  };
}
