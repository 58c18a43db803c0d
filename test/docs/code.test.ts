import { relative } from "node:path";
import { describe } from "vitest";
import { filesIn, projectWithUcxjs } from "../support/project.js";
import { describeManualCode } from "./manual-code.js";

const project = projectWithUcxjs();
const otherPages = filesIn("docs", /(?<!guide)\.md$/).map((page) =>
  relative("docs", page).replace(/\.md$/, ""),
);

describe("the manual", () => describeManualCode(project, "docs", otherPages));
describe("the manual of 0.2.0", () => describeManualCode(project, "test/docs/0.2.0", ["rpc"]));
