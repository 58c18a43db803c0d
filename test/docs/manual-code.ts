// Runs the code in the manual. A `console.log` with a comment after it must print that comment.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { transformSync } from "esbuild";
import { describe, expect, test } from "vitest";
import { run } from "../interop/support/processes.js";
import { codeIn } from "../support/markdown.js";
import { filesIn } from "../support/project.js";

let programs = 0;

async function expectToPrintItsComments(project: string, code: string): Promise<void> {
  const program = join(project, `program-${programs++}.js`);
  writeFileSync(program, transformSync(code, { loader: "ts" }).code);
  const lines = Array.from(code.matchAll(/^ *console\.log\(.*; \/\/ (.*\n)/gm), ([, line]) => line);
  expect(lines).not.toEqual([]);
  const outcome = await run(process.execPath, [program], {
    cwd: project,
    env: { FORCE_COLOR: undefined },
  });
  expect(outcome).toMatchObject({ code: 0, stdout: lines.join(""), stderr: "" });
}

/** Declares a test for each program in a folder's guide and other pages, to run in `project`. */
export function describeManualCode(project: string, folder: string, pages: string[]): void {
  describe.concurrent("the guide", () => {
    const [first, ...rest] = codeIn(join(folder, "guide.md"));
    test.each(rest)("$heading", ({ code }) =>
      expectToPrintItsComments(
        project,
        `${first!.code}${code}await client.close();\nawait server.close();\n`,
      ),
    );
  });

  test.each(pages.flatMap((page) => codeIn(join(folder, `${page}.md`))))("$heading", ({ code }) =>
    expectToPrintItsComments(project, code),
  );
}

/** Every block of code as a whole program. In the guide, each continues from the first. */
export function programsInTheManual(): string[] {
  return ["README.md", ...filesIn("docs", /\.md$/)].flatMap((page) =>
    codeIn(page).map(({ code }, index, [first]) =>
      page.endsWith("guide.md") && index > 0 ? first!.code + code : code,
    ),
  );
}
