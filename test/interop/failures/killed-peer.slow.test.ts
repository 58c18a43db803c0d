import { test } from "vitest";
import { describeEachUcx } from "../support/describe-ucx.js";
import { killRepeatedly, PROTOCOLS } from "./kills.js";

const KILLS = 200;
const timeout = 240_000;

test(`${KILLS} killed ucxjs peers`, { timeout }, () => killRepeatedly(KILLS, PROTOCOLS));

describeEachUcx("killed peers", (ucx) => {
  test(`${KILLS} in a row`, { timeout }, () => killRepeatedly(KILLS, PROTOCOLS, ucx));
});
