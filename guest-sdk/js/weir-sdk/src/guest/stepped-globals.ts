// Runs before an async handler's own modules, which may keep `fetch` or `setTimeout` in a variable.

import { completed, fetchThroughHost } from "../fetch.ts";
import { isStepping } from "./calls.ts";
import { carryOwners } from "./context.ts";
import { readWhole, replaceStreams } from "./streams.ts";
import { replaceTimers } from "./timers.ts";

const engineFetch = fetch;
export const engineTimeout = setTimeout;

carryOwners();
replaceTimers();
replaceStreams();
globalThis.fetch = completed((input, init) => {
  if (!isStepping()) return engineFetch(input, init);
  const url = input instanceof Request ? input.url : String(input);
  if (!url.startsWith("blob:")) return fetchThroughHost(input, init);
  return engineFetch(input, init).then(async (blob) => new Response(await readWhole(blob), blob));
});
