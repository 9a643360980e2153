// Decides what each message's header `do` names.

import { defer, drop, policy, rewrite, run, runDegraded } from "weir-sdk";

export default policy({
  settings({ reason }) {
    if (typeof reason !== "string") throw new Error("reason: expected a string");
    return { reason };
  },

  decide(pressure, message, settings) {
    switch (message.header("do")) {
      case "degrade":
        return runDegraded();
      case "rewrite": {
        const { level, degraded, lag, oldestAgeMs: oldest_age_ms, breakerOpen: breaker_open } = pressure;
        const lateness_ms = pressure.latenessMs(message);
        return rewrite(JSON.stringify({ level, degraded, lag, oldest_age_ms, breaker_open, lateness_ms }));
      }
      case "defer":
        return defer(message.payload);
      case "drop":
        return drop(settings.reason);
      case "throw":
        throw new Error(message.text());
      default:
        return run();
    }
  },
});
