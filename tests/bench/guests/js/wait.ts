// Sleeps `settings.ms` for each message, as a call to a slow downstream would.

import { done, handler, sleep } from "weir-sdk";

export default handler({
  settings({ ms }) {
    if (typeof ms !== "number") throw new Error("ms: expected a number");
    return { ms };
  },

  async handle(_, { ms }) {
    await sleep(ms);
    return done();
  },
});
