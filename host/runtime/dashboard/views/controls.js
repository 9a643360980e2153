// What an operator can change in an incident: each thing as it stands, and the way to change and to undo it.

import { proposeMode, proposePause, proposeRelease, proposeResume, proposeRollback } from "../dialogs/orders.js";
import {
  NAMES, describe, proposeConcurrency, proposeFair, proposePriority, proposeRate, proposeReorder, proposeReset,
} from "../dialogs/overrides.js";
import { proposeDrop, proposeShed, proposeStrategy, proposeUsualOrder } from "../dialogs/relief.js";
import { proposeSwap } from "../dialogs/swap.js";
import { h } from "../dom.js";
import { mayChange } from "../feeds.js";
import { changedSettings, liveStatuses, runningPlugins, total } from "../fleet.js";
import { count, moment, rate, sentence } from "../format.js";
import { button, empty, panel, table } from "../parts.js";

/** @import { Child } from "../dom.js" */

/** The few that are at hand on every tab. @param {Glance} pipeline @param {Detail} detail */
export function commands({ paused }, detail) {
  const isSwapped = runningPlugins(detail).some((plugin) => plugin.swap);
  return mayChange() && h("div.commands", {},
    paused ? button("Resume", () => proposeResume(detail)) : button("Pause", () => proposePause(detail)),
    button("Mode", () => proposeMode(detail)),
    button("Roll back", () => proposeRollback(detail), { disabled: !isSwapped, title: !isSwapped && "No swap is in force" }),
    button("Swap", () => proposeSwap(detail), { class: "primary" }),
  );
}

/** @param {string} name @param {string} state @param {boolean} isChanged @param {...Child} buttons */
function control(name, state, isChanged, ...buttons) {
  return h("li", { key: name, "aria-label": name },
    h("div", {}, h("h3", {}, name, " ", isChanged && h("span.flag", {}, "Changed")), h("p.muted", {}, sentence(state))),
    h("div.commands", {}, buttons),
  );
}

/** @param {Detail} detail */
export function controls(detail) {
  const { controls: known } = detail;
  const [status] = liveStatuses(detail);
  if (!known || !status) {
    const why = mayChange() ? "This host does not run the pipeline. Open the dashboard of one that does." : "The read-only token may change nothing.";
    return [panel("Controls", null, empty(why))];
  }
  const override = (/** @type {keyof Overrides} */ key, /** @type {(detail: Detail) => void} */ change) => {
    const isChanged = (status.overrides[key] ?? null) !== null;
    return control(sentence(NAMES[key].replace("the ", "")), describe(known.in_force, key), isChanged,
      isChanged && button("Reset", () => proposeReset(detail, key)),
      button("Change", () => change(detail)),
    );
  };
  const policy = runningPlugins(detail).find((plugin) => plugin.role === "policy");
  const until = policy?.swap?.until ? `, until ${moment(policy.swap.until)}` : "";
  const { strategy, purging } = status.backlog;
  const isHurried = Boolean(strategy) || purging.length > 0;
  const order = [strategy ?? "oldest first", purging.length > 0 && "dropping old messages"].filter(Boolean).join(", and ");
  const deferred = total(detail, (it) => it.deferred);
  return [
    h("div.halves", {},
      panel("Pace", null,
        h("ul.controls", {}, override("concurrency", proposeConcurrency), override("rate", proposeRate), override("fair", proposeFair)),
        tenants(liveStatuses(detail).flatMap((it) => it.busiest_tenants ?? [])),
      ),
      panel("Relief", null,
        h("ul.controls", {},
          override("priority", proposePriority),
          control("Shedding", policy ? `the policy is ${policy.name}${changedSettings(policy)}${until}` : "no policy", Boolean(policy?.swap),
            policy?.swap && button("Undo", () => proposeRollback(detail, "policy")),
            button("Shed load", () => proposeShed(detail)),
          ),
          control("Backlog", order, isHurried,
            isHurried && button("End", () => proposeUsualOrder(detail)),
            known.has_log && button("Drop old", () => proposeDrop(detail)),
            button("Change order", () => proposeStrategy(detail)),
          ),
          override("reorder", proposeReorder),
          known.deferred_return_is_manual &&
            control("Deferred messages", `${count(deferred)} wait`, false, button("Release", () => proposeRelease(detail))),
        ),
      ),
    ),
  ];
}

/** @param {Tenant[]} busiest */
function tenants(busiest) {
  return busiest.length > 0 && table(busiest, (it) => it.name, [
    ["Busiest tenants on this host", (it) => h("code.clamp", {}, it.name || "(none)")],
    ["Running", (it) => rate(it.per_second), ".number"],
    ["Parked", (it) => count(it.parked), ".number"],
  ]);
}
