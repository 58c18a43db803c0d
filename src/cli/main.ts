#!/usr/bin/env node
import { ucxjs } from "./ucxjs.js";

// A reader that has seen enough, as `head` does, is no failure.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
  process.exit();
});

const ERASE_LINE = "\r\x1b[K";
let hasStatus = false;

function showStatus(text: string): void {
  if (hasStatus || text) process.stderr.write(ERASE_LINE + text);
  hasStatus = text !== "";
}

function writeLine(stream: NodeJS.WriteStream, text: string): void {
  showStatus("");
  stream.write(`${text}\n`);
}

process.exitCode = await ucxjs(process.argv.slice(2), {
  print: (text) => writeLine(process.stdout, text),
  warn: (text) => writeLine(process.stderr, text),
  status: process.stderr.isTTY && process.env.TERM !== "dumb" ? showStatus : undefined,
});
