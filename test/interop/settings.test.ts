// Every protocol against real UCX with the settings that users often change.
import { test } from "vitest";
import { converseWithNative, PAIRWISE_ARRANGEMENTS, titleOf } from "./peer/conversation.js";
import { COMMON_SETTINGS, titleOfSettings, UNEQUAL_SEGMENTS } from "./peer/native-settings.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { shareOf } from "./support/share.js";

const CASES = COMMON_SETTINGS.flatMap((settings) =>
  PAIRWISE_ARRANGEMENTS.map((arrangement) => ({ settings, arrangement })),
);

describeEachUcx(
  "native settings",
  (ucx) => {
    for (const { settings, arrangement } of shareOf(ucx, CASES)) {
      test(`${titleOfSettings(settings)}: ${titleOf(arrangement)}`, (context) =>
        converseWithNative(context, { ...arrangement, ucx, settings }));
    }

    for (const { settings, ucxjsSettings } of shareOf(ucx, UNEQUAL_SEGMENTS)) {
      const title = `unequal segments: ${titleOfSettings(settings)}`;
      test(title, (context) =>
        converseWithNative(context, { ...PAIRWISE_ARRANGEMENTS[0]!, ucx, settings, ucxjsSettings }),
      );
    }
  },
  { loopback: false },
);
