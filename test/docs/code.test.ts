import { describe } from "vitest";
import { projectWithUcxjs } from "../support/project.js";
import { describeManualCode } from "./manual-code.js";

const project = projectWithUcxjs();

describe("the manual", () =>
  describeManualCode(project, "docs", ["websocket", "processes", "rpc"]));
describe("the manual of 0.2.0", () => describeManualCode(project, "test/docs/0.2.0", ["rpc"]));
