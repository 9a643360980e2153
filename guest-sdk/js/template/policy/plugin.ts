// Under pressure, drops background messages that have waited too long.

import { drop, policy, run } from "weir-sdk";

export default policy({
  // The pipeline's `settings` in weir.toml. Throw to refuse them.
  settings({ max_late_seconds = 60 }) {
    if (typeof max_late_seconds !== "number") throw new Error("max_late_seconds: expected a number");
    return { maxLateMs: max_late_seconds * 1000 };
  },

  decide(pressure, message, settings) {
    const isLate = pressure.latenessMs(message) > settings.maxLateMs;
    if (pressure.level !== "green" && message.priority === "background" && isLate) {
      return drop("too late to matter");
    }
    return run();
  },
});
