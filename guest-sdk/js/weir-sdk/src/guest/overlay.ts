// The plugin in the base of a quick build. It gets the project's bundle in `init`, and runs it there.

import { report } from "../failure.ts";
import * as sdk from "../index.ts";
import type { Settings } from "../plugin.ts";
import { type Origins, useOverlay } from "../stack.ts";
import { type Startable, beforeStart } from "./common.ts";

type Script = (given: typeof sdk, loaded: (plugin: Startable<unknown>) => void) => Promise<void>;

let plugin: Startable<unknown>;

beforeStart(async (argument) => {
  const parts: unknown = JSON.parse(argument);
  if (!Array.isArray(parts)) {
    throw "this is a quick build, and the host did not pass its code; build it without --quick";
  }
  const [overlay, settings] = parts as [string, string];
  const { script, origins } = JSON.parse(overlay) as { script: string; origins: Origins };
  const name = useOverlay(origins);
  try {
    const run: Script = (0, eval)(`${script}\n//# sourceURL=${name}`);
    await run(sdk, (loaded) => (plugin = loaded));
  } catch (error) {
    const outcome = report(error);
    throw `the quick build fails as it is loaded: ${"reason" in outcome ? outcome.reason : ""}`;
  }
  return settings;
});

export default { start: (settings: Settings) => plugin.start(settings) };
