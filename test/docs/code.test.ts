import { projectWithUcxjs, ROOT } from "../support/project.js";
import { describeManualCode } from "./manual-code.js";

describeManualCode(projectWithUcxjs(), ROOT, ["websocket", "processes", "rpc"]);
