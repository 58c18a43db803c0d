import { existsSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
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

function anchorsIn(path: string): string[] {
  return (readPage(path).match(/(?<=^#+ ).*/gm) ?? []).map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

/** A page's relative links whose file or heading does not exist. */
export function brokenLinksIn(page: string): string[] {
  const links = Array.from(readPage(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g));
  const broken = links.filter(([, target, anchor]) => {
    const path = target ? resolve(ROOT, dirname(page), target) : resolve(ROOT, page);
    return !existsSync(path) || (anchor && !anchorsIn(path).includes(anchor));
  });
  return broken.map(([link]) => link);
}

/** The cells of each table line in a text, less the rules under headings. */
export function cellsIn(text: string): string[][] {
  return (text.match(/^\| (?!--).*\|$/gm) ?? []).map((line) => line.split(/ *\| */).slice(1, -1));
}
