// The buttons that change a pipeline. Each asks first.

import { pipelinePath, post } from "../api.js";
import { propose, report } from "../dialog.js";
import { h } from "../dom.js";
import { mayChange } from "../feeds.js";
import { roleName, sentence } from "../format.js";
import { button, typed } from "../parts.js";
import { liveStatuses, runningPlugins } from "./health.js";
import { proposeSwap } from "./swap.js";

/** @import { Submission } from "../dialog.js" */

const MODES = [
  ["auto", "Degraded while the level is red."],
  ["normal", "Never degraded, whatever the level."],
  ["degraded", "All but critical messages go to the degraded handler."],
];

/** @param {Glance} pipeline @param {Detail} detail */
export function commands({ name, paused }, detail) {
  const live = liveStatuses(detail);
  const swapped = runningPlugins(live).filter((plugin) => plugin.swap);
  return mayChange() && h("div.commands", {},
    paused ? button("Resume", () => proposeResume(name)) : button("Pause", () => proposePause(name)),
    button("Mode", () => proposeMode(name, live[0]?.mode_lever ?? "auto")),
    button("Roll back", () => proposeRollback(name, swapped), {
      disabled: !swapped.length,
      title: !swapped.length && "No swap is in force",
    }),
    button("Swap", () => proposeSwap(name), { class: "primary" }),
  );
}

/** @param {string} pipeline @param {string} command @param {string} [choice] The field that the body carries. */
function give(pipeline, command, choice) {
  return async (/** @type {Submission} */ { values, caller }) => {
    const body = JSON.stringify(choice ? { [choice]: typed(values, choice) } : {});
    return report(await post(pipelinePath(pipeline, `${command}?${caller}`), body));
  };
}

/** @param {string} pipeline */
function proposePause(pipeline) {
  const effect = "No host will start another message until someone resumes it, so its lag will grow.";
  propose({ title: `Pause ${pipeline}?`, verb: "Pause", content: () => [h("p", {}, effect)], send: give(pipeline, "pause") });
}

/** @param {string} pipeline */
function proposeResume(pipeline) {
  const effect = "Every host will start messages again, beginning with the backlog.";
  propose({ title: `Resume ${pipeline}?`, verb: "Resume", content: () => [h("p", {}, effect)], send: give(pipeline, "resume") });
}

/** @param {string} pipeline @param {string} current */
function proposeMode(pipeline, current) {
  propose({
    title: `Set the mode of ${pipeline}`,
    verb: "Set mode",
    content: () => [choices("mode", MODES, current)],
    send: give(pipeline, "mode", "mode"),
  });
}

/** @param {string} pipeline @param {PluginStatus[]} swapped */
function proposeRollback(pipeline, swapped) {
  const oldestFirst = swapped.toSorted((a, b) => Date.parse(a.swap?.at ?? "") - Date.parse(b.swap?.at ?? ""));
  const latest = new Map(oldestFirst.map(({ role, name, swap }) => [role, `Undoes ${swap?.by}'s swap to ${name}.`]));
  propose({
    title: `Roll ${pipeline} back?`,
    verb: "Roll back",
    content: () => [
      h("p", {}, "Every host goes back to what it ran before the swap."),
      choices("role", [...latest], oldestFirst.at(-1)?.role),
    ],
    send: async ({ values, caller }) => {
      const role = typed(values, "role");
      // With the id of the swap that was shown, the host refuses if another has come since.
      const swap = oldestFirst.findLast((plugin) => plugin.role === role)?.swap?.id ?? undefined;
      return report(await post(pipelinePath(pipeline, `rollback?${caller}`), JSON.stringify({ role, swap })));
    },
  });
}

/** @param {string} name @param {string[][]} options @param {string} [chosen] */
function choices(name, options, chosen) {
  const choice = (/** @type {string[]} */ [value, effect]) =>
    h("label.choice", {},
      h("input", { type: "radio", name, value, checked: value === chosen }),
      h("span", {}, h("b", {}, sentence(roleName(value))), h("small", {}, effect)),
    );
  return h("div.fields", { role: "radiogroup", "aria-label": sentence(name) }, options.map(choice));
}
