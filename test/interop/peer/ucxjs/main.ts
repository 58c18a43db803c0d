// The ucxjs twin of the native peer: does as its standard input says until that ends.
// Its one argument is JSON: the worker's options, and a client id.
import { createInterface } from "node:readline";
import { createWorker, UcxError } from "../../../../src/index.js";
import { type Commands, FAILURE_MARK, formatFields, parseFields } from "../commands.js";
import { createHandlers } from "./handlers.js";

const { workerOptions, clientId } = JSON.parse(process.argv[2] ?? "{}");
const worker = await createWorker(workerOptions);
const handlers = createHandlers(worker, BigInt(clientId ?? 0));

async function runCommand(line: string): Promise<void> {
  const { job, command, ...args } = parseFields(line);
  try {
    const result = await handlers[command as keyof Commands](args as never);
    console.log(formatFields({ answer: job, ...result }));
  } catch (error) {
    const status = error instanceof UcxError ? error.status : undefined;
    const message = (error as Error).message.replaceAll("\n", " ");
    console.log(formatFields({ answer: job, status }) + FAILURE_MARK + message);
  }
}

for await (const line of createInterface({ input: process.stdin })) void runCommand(line);
// No process.exit(): that the process then ends by itself is part of what the tests check.
await worker.close();
