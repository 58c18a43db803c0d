// The benchmark's command line.
import { parseArgs } from "node:util";
import { defaultCpus } from "./harness/machine.js";
import type { Settings } from "./harness/model.js";

export const USAGE = `Usage: npm run bench -- [options]

  --only WORDS       rows, guards and contestants that start with these comma-separated words
  --against COMMIT   run only ucxjs, as the working tree and as that commit, and compare them
  --list             show what would run, and run nothing
  --rounds N         turns that each contestant takes in a row (5)
  --seconds S        length of a turn (0.5)
  --warm-up S        seconds of warm-up for each Node contestant (2)
  --cpus A,B|none    cores for native's sender and receiver (the first two)
  --pin              pin Node's sending and receiving threads to those cores too
  --node=FLAG        a flag for the Node processes that run ucxjs; may be repeated
  --json FILE        also write the results as JSON
  --write-docs       rewrite bench/figures.md and its chart; needs every row, and no guard
  --from FILE        take the results from an earlier --json file, and run nothing
  --beside FILE      with --write-docs, add the medians of a --json file from another Node release,
                     which may have only some rows
`;

export function parseOptions(args: string[]) {
  const { values } = parseArgs({
    args,
    options: {
      only: { type: "string", multiple: true, default: [] },
      against: { type: "string" },
      list: { type: "boolean" },
      rounds: { type: "string", default: "5" },
      seconds: { type: "string", default: "0.5" },
      "warm-up": { type: "string", default: "2" },
      cpus: { type: "string" },
      pin: { type: "boolean" },
      node: { type: "string", multiple: true, default: [] },
      json: { type: "string" },
      "write-docs": { type: "boolean" },
      from: { type: "string" },
      beside: { type: "string" },
      help: { type: "boolean", short: "h" },
    },
  });
  const settings: Settings = {
    rounds: Math.ceil(positive("--rounds", values.rounds)),
    sampleSeconds: positive("--seconds", values.seconds),
    warmUpSeconds: positive("--warm-up", values["warm-up"]),
    cpus: values.cpus === undefined ? defaultCpus() : parseCpus(values.cpus),
    pinsNode: values.pin,
    nodeFlags: values.node,
  };
  const only = values.only.flatMap((words) => words.split(","));
  const { help, list, json, from, beside } = values;
  const { against, "write-docs": writeDocs } = values;
  if (against !== undefined && writeDocs) {
    throw new RangeError("--write-docs needs the rivals, which --against leaves out.");
  }
  return { settings, only, help, list, json, from, beside, against, writeDocs };
}

function positive(option: string, text: string): number {
  const value = Number(text);
  if (value > 0 && Number.isFinite(value)) return value;
  throw new RangeError(`${option} takes a positive number, not "${text}".`);
}

function parseCpus(text: string): Settings["cpus"] {
  if (text === "none") return undefined;
  const match = /^(\d+),(\d+)$/.exec(text);
  if (match) return [Number(match[1]), Number(match[2])];
  throw new RangeError(`--cpus takes two core numbers or "none", not "${text}".`);
}
