import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { ROOT } from "./project.js";

export function readPage(path: string): string {
  return readFileSync(resolve(ROOT, path), "utf8");
}

/** A page's JavaScript and TypeScript blocks, each with the heading above it. */
export function codeIn(path: string): { heading: string; code: string }[] {
  const page = readPage(path);
  return Array.from(page.matchAll(/^```[jt]s\n([^]*?)^```/gm), ({ 1: code, index }) => ({
    heading: page
      .slice(0, index)
      .match(/(?<=^#+ ).*/gm)!
      .at(-1)!,
    code: code!,
  }));
}

/** The cells of each table line in a text, less the rules under headings. */
export function cellsIn(text: string): string[][] {
  return (text.match(/^\| (?!--).*\|$/gm) ?? []).map((line) => line.split(/ *\| */).slice(1, -1));
}
