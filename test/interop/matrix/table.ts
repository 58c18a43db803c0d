// The generated part of docs/internals/interop.md.
import { ALL_VERSIONS } from "../support/installations.js";
import { type CellResult, EXCEPTIONS, ROLES, VARIANTS } from "./cells.js";

const BEGIN = "<!-- matrix: written by `npm run interop` -->";
const END = "<!-- end of matrix -->";
const COLUMNS = ROLES.flatMap((role) => VARIANTS.map((variant) => ({ role, variant })));

/** The page with new rows for the versions in `results`. Other versions keep theirs. */
export function withResults(page: string, results: readonly CellResult[]): string {
  const [begin, end] = [page.indexOf(BEGIN), page.indexOf(END)];
  if (begin < 0 || end < begin) throw new Error(`the page lacks the marks ${BEGIN} and ${END}`);
  const oldRows = page.slice(begin, end).split("\n");

  const rows = ALL_VERSIONS.flatMap((version) => {
    const ran = results.filter((cell) => cell.version === version && cell.verdict !== "skipped");
    if (ran.length === 0) return oldRows.filter((row) => row.startsWith(`| ${version} `));
    const summaries = COLUMNS.map(({ role, variant }) =>
      summary(ran.filter((cell) => cell.role === role && cell.variant === variant)),
    );
    return tableRow([version, ...summaries]);
  });
  const generated = [
    tableRow(["UCX", ...COLUMNS.map(({ role, variant }) => `${role}, ${variant}`)]),
    tableRow(["---", ...COLUMNS.map(() => "---")]),
    ...rows,
    "",
    ...EXCEPTIONS.map(({ cause }, index) => `${index + 1}. ${cause}`),
  ];
  return [page.slice(0, begin) + BEGIN, "", ...generated, "", page.slice(end)].join("\n");
}

function summary(cells: readonly CellResult[]): string {
  const having = (verdict: CellResult["verdict"]) =>
    cells.filter((cell) => cell.verdict === verdict);
  const notes = EXCEPTIONS.flatMap((exception, index) =>
    having("excepted").some((cell) => exception.covers(cell)) ? `(note ${index + 1})` : [],
  );
  const failures = having("failed").map((cell) => `**${cell.test.name} fails**`);
  return [`${having("passed").length}/${cells.length}`, ...notes, ...failures].join(" ");
}

function tableRow(cells: readonly string[]): string {
  return `| ${cells.join(" | ")} |`;
}
