import { readFileSync } from "node:fs";
import { escapeText } from "../index.js";
import { bench } from "./bench/command.js";
import { type Command, Incomplete, messageOf, type Terminal, UsageError } from "./command.js";
import { info } from "./info/command.js";
import { perftest } from "./perftest/command.js";

const EXIT_OK = 0;
const EXIT_FAILED = 1;
const EXIT_USAGE = 2;

const COMMANDS = new Map<string, Command>([
  ["bench", bench],
  ["perftest", perftest],
  ["info", info],
]);

const HELP = [
  "Usage: ucxjs <command> [options]",
  "",
  ...Array.from(COMMANDS, ([name, { summary }]) => `  ${name.padEnd(10)}${summary}`),
  "",
  "Every command takes --help and --version.",
].join("\n");

/** Runs one command line and gives its exit code. Never rejects. */
export async function ucxjs(args: readonly string[], terminal: Terminal): Promise<number> {
  const [name = "", ...rest] = args;
  const command = COMMANDS.get(name);
  const prefix = command ? `ucxjs ${name}:` : "ucxjs:";
  const warn = (text: string): void =>
    terminal.warn(`${prefix} ${text.split("\n").map(escapeText).join("\n")}`);
  try {
    if (args.includes("--help") || args.includes("-h")) terminal.print(command?.help ?? HELP);
    else if (args.includes("--version")) terminal.print(packageVersion());
    else if (command) await command.run(rest, { ...terminal, warn });
    else {
      const problem = name === "" ? "no command given" : `unknown command "${name}"`;
      throw new UsageError(`${problem}\n${HELP}`);
    }
    return EXIT_OK;
  } catch (error) {
    warn(messageOf(error));
    if (error instanceof Incomplete) return error.exitCode;
    return error instanceof UsageError ? EXIT_USAGE : EXIT_FAILED;
  }
}

function packageVersion(): string {
  const manifest = readFileSync(new URL("../../package.json", import.meta.url), "utf8");
  return (JSON.parse(manifest) as { version: string }).version;
}
