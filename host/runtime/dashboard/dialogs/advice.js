// The doctor's advice as a button, which opens the dialog with its values filled in.

import { liveStatuses, runningPlugins } from "../fleet.js";
import { count, rate } from "../format.js";
import { button } from "../parts.js";
import { proposeMode, proposePause, proposeResume, proposeRollback, proposeSkip } from "./orders.js";
import { proposeConcurrency, proposeFair, proposePriority, proposeRate } from "./overrides.js";
import { proposeShed } from "./relief.js";

/** @param {Action | null | undefined} action @param {Detail} detail */
export function adviceButton(action, detail) {
  const step = action && detail.controls && stepFor(action, detail);
  return step && button(`${step[0]}…`, step[1], { class: "primary" });
}

/** @param {Action} action @param {Detail} detail @returns {[string, () => void] | undefined} */
function stepFor(action, detail) {
  switch (action.command) {
    case "pause": return ["Pause", () => proposePause(detail)];
    case "resume": return ["Resume", () => proposeResume(detail)];
    case "degrade": return ["Run degraded", () => proposeMode(detail, "degraded")];
    case "shed": return ["Shed load", () => proposeShed(detail)];
    case "priority": return ["Change the priority rule", () => proposePriority(detail)];
    case "concurrency": return [`Set concurrency to ${count(action.calls)}`, () => proposeConcurrency(detail, action.calls)];
    case "rate": return [`Set the rate to ${rate(action.per_second)}`, () => proposeRate(detail, action.per_second)];
    case "fair": return ["Turn on fair shares", () => proposeFair(detail, action.by)];
    case "rollback": {
      const isSwapped = runningPlugins(detail).some((it) => it.role === "handler" && it.swap);
      return isSwapped ? ["Roll back", () => proposeRollback(detail, "handler")] : undefined;
    }
    case "skip": {
      const message = liveStatuses(detail).flatMap((it) => it.stuck).find((it) => it.id === action.id);
      return message && ["Skip it", () => proposeSkip(detail, message)];
    }
  }
}
