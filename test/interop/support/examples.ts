// Starts our examples and UCX's, for the running test.
import { join } from "node:path";
import { isAtLeast, type UcxInstallation } from "./installations.js";
import { LOOPBACK, startOn } from "./network.js";
import { type Child, freePort } from "./processes.js";
import { nodeProgram, ucxExampleProgram } from "./programs.js";

/** The checkout's example, or the copy of it in `project`. */
export function startExample(name: string, args: string[], project?: string): Child {
  const path = `examples/${name}.js`;
  const program = project ? join(project, path) : nodeProgram(path);
  return startOn(LOOPBACK, [process.execPath, program, ...args]);
}

export function startUcxExample(ucx: UcxInstallation, name: string, args: string[]): Child {
  // Its server never exits, so its output must not sit in a buffer.
  const command = ["stdbuf", "-oL", ucxExampleProgram(ucx, name), ...args];
  return startOn(LOOPBACK, command, { env: ucx.env });
}

export interface ClientServerSide {
  /** Makes this side ucp_client_server instead of our counterpart. */
  native?: UcxInstallation;
  communication: string;
  size: number;
  iterations: number;
  timeoutMs?: number;
}

/** ucp_client_server's server answers its client from 1.14 on. */
export function exampleReplies(ucx: UcxInstallation): boolean {
  return isAtLeast(ucx.version, "1.14");
}

export async function clientServerExample(
  serverSide: ClientServerSide,
  clientSide: ClientServerSide,
  project?: string,
): Promise<{ server: Child; client: Child }> {
  const port = await freePort();
  const ucx = serverSide.native ?? clientSide.native;
  const start = (side: ClientServerSide, role: string) => {
    const { native, communication, size, iterations, timeoutMs } = side;
    const args = `${role} 127.0.0.1 -p ${port} -c ${communication} -s ${size} -i ${iterations}`;
    if (native) return startUcxExample(native, "ucp_client_server", args.split(" "));
    const ourArgs = [
      ...args.split(" "),
      ...(ucx && !exampleReplies(ucx) ? ["--no-reply"] : []),
      ...(timeoutMs ? [`--timeout-ms=${timeoutMs}`] : []),
    ];
    return startExample("client-server", ourArgs, project);
  };
  const server = start(serverSide, "-l");
  await server.waitForPort(port);
  return { server, client: start(clientSide, "-a") };
}
