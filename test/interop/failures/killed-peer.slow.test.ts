import { test } from "vitest";
import { describeEachUcx } from "../support/describe-ucx.js";
import { shareOf } from "../support/share.js";
import { killRepeatedly, PROTOCOLS } from "./kills.js";

const KILLS = 200;
const timeout = 240_000;

test(`${KILLS} killed ucxjs peers`, { timeout }, () => killRepeatedly(KILLS, PROTOCOLS));

describeEachUcx("killed peers", (ucx) => {
  const kills = shareOf(ucx, Array.from({ length: KILLS })).length;
  test(`${kills} in a row`, { timeout }, () => killRepeatedly(kills, PROTOCOLS, ucx));
});
