import { projectWithUcxjs } from "../support/project.js";
import { describeManualCode } from "./manual-code.js";

describeManualCode(projectWithUcxjs());
