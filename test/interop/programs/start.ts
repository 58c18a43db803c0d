// Starts a real program for the running test.
import { cpSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { projectWithUcxjs, ROOT } from "../../support/project.js";
import { NATIVE_ENV } from "../support/installations.js";
import { LOOPBACK, startOn } from "../support/network.js";
import type { Child } from "../support/processes.js";
import { type ProgramName, PROGRAMS } from "./catalog.js";

export const besideThis = (name: string) => fileURLToPath(new URL(name, import.meta.url));

export function startProgram(name: ProgramName, args: string[], extraEnv = {}): Child {
  // They listen on every interface, and look for their own address by a route to a public host.
  if (Object.keys(networkInterfaces()).join() !== "lo")
    throw new Error(`${name} needs a network of loopback alone: use npm run interop -- --programs`);
  const { command, env } = PROGRAMS[name].launch();
  return startOn(LOOPBACK, [...command, ...args], {
    env: { ...NATIVE_ENV, UCXPY_IFNAME: "lo", ...env, ...extraEnv },
    deadlineMs: 120_000,
  });
}

/** A user's project, with the built package and a copy of the examples. */
export function projectWithExamples(): string {
  const project = projectWithUcxjs();
  cpSync(join(ROOT, "examples"), join(project, "examples"), { recursive: true });
  return project;
}

export interface Python {
  /** Runs code, in which `await` works, and gives the value of its last line through JSON. */
  (code: string): Promise<unknown>;
  readonly child: Child;
}

/** A Python that has the program's packages, and what console.py defines. */
export function startPython(name: ProgramName, env = {}): Python {
  const child = startProgram(name, [besideThis("console.py")], env);
  let calls = 0;
  async function evaluate(code: string) {
    const id = calls++;
    child.process.stdin.write(`${JSON.stringify([id, code])}\n`);
    const [, answer] = await child.waitForOutput(new RegExp(`answer ${id} (.*)\n`));
    const { value, error } = JSON.parse(answer!);
    if (error) throw new Error(error);
    return value;
  }
  return Object.assign(evaluate, { child });
}
