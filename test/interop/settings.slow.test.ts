// The settings and arrangements that settings.test.ts leaves out.
import { test } from "vitest";
import {
  ARRANGEMENTS,
  converseWithNative,
  PAIRWISE_ARRANGEMENTS,
  titleOf,
} from "./peer/conversation.js";
import { COMMON_SETTINGS, RARE_SETTINGS, titleOfSettings } from "./peer/native-settings.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { shareOf } from "./support/share.js";

const OTHER_ARRANGEMENTS = ARRANGEMENTS.filter(
  (arrangement) => !PAIRWISE_ARRANGEMENTS.map(titleOf).includes(titleOf(arrangement)),
);
const CASES = [...COMMON_SETTINGS, ...RARE_SETTINGS].flatMap((settings) =>
  OTHER_ARRANGEMENTS.map((arrangement) => ({ settings, arrangement })),
);

describeEachUcx(
  "more native settings",
  (ucx) => {
    for (const { settings, arrangement } of shareOf(ucx, CASES)) {
      test(`${titleOfSettings(settings)}: ${titleOf(arrangement)}`, (context) =>
        converseWithNative(context, { ...arrangement, ucx, settings }));
    }
  },
  { loopback: false },
);
