import { readFileSync } from "node:fs";
import { ALL_VERSIONS } from "../support/installations.js";
import { type Capture, capturePath } from "./capture.js";

export const CAPTURES = ALL_VERSIONS.map((version) => ({
  version,
  ...(JSON.parse(readFileSync(capturePath(version), "utf8")) as Capture),
}));

export function bytesOf(hex: string): Uint8Array {
  return new Uint8Array(Buffer.from(hex, "hex"));
}
