// The ways out of a backlog that cost something: shedding, another order, and dropping what is old.

import { query } from "../address.js";
import { pipelinePath, post } from "../api.js";
import { propose, report } from "../dialog.js";
import { h, redraw } from "../dom.js";
import { liveStatuses, runningPlugins } from "../fleet.js";
import { sentence } from "../format.js";
import { callout, checkbox, choices, field, select, typed } from "../parts.js";
import { give } from "./orders.js";

const POLICIES = [
  ["shed", "Drops background messages that are late, and defers normal ones if reordering is allowed."],
  ["sample", "Keeps a share of the keys of normal and background messages, and drops the rest."],
];
const STRATEGIES = [
  ["fresh-first", "New messages go first, and the backlog gets the calls that are left."],
  ["unordered", "The messages of one key run side by side."],
];
const UNITS = [["60000", "Minutes"], ["3600000", "Hours"], ["86400000", "Days"], ["1000", "Seconds"]];

/** @param {Detail} detail */
function withoutRule({ controls }) {
  return !controls?.in_force.priority && callout("yellow", "Every message is critical, so none is dropped. Set the priority rule first.");
}

/** @param {string} label @param {string} name @param {number} value @param {number} [max] */
function numberField(label, name, value, max) {
  return field(label, h("input", { name, type: "number", required: true, min: 0, max, step: 1, value }));
}

/** @param {Detail} detail */
export function proposeShed(detail) {
  const { pipeline } = detail.doctor;
  const policies = (/** @type {Detail} */ it) => runningPlugins(it).filter((plugin) => plugin.role === "policy");
  let policy = "shed";
  const onchange = (/** @type {Event} */ event) => {
    policy = /** @type {HTMLInputElement} */ (event.target).value;
    redraw();
  };
  const later = detail.controls?.has_log ? "You can replay drops from the journal." : "What is dropped from a queue is gone.";
  propose({
    title: `Shed load in ${pipeline}`,
    verb: "Shed",
    offersDryRun: true,
    basis: { detail, name: "the policy or the priority rule", read: (it) => [policies(it), it.controls?.in_force.priority] },
    content: () => [
      withoutRule(detail),
      h("p", {}, `Critical messages always run. ${later} A dry run shows what it would decide.`, policies(detail).map((it) => ` It replaces ${it.name}.`)),
      h("div", { onchange }, choices("policy", POLICIES, "shed")),
      policy === "shed"
        ? h("div.pair", { key: policy }, numberField("Drop when late by, in seconds", "drop", 2), numberField("Defer when late by, in seconds", "defer", 10))
        : h("div.pair", { key: policy }, numberField("Keep, in % of keys", "percent", 50, 100)),
      field("End after, in minutes", h("input", { name: "minutes", type: "number", min: 1, max: 525_600, step: 1, value: 30 }), "Empty means never."),
    ],
    send: async ({ values, caller, dryRun }) => {
      const number = (/** @type {string} */ name) => Number(typed(values, name));
      const settings = policy === "shed"
        ? { "shed.drop_after": `${number("drop")}s`, "shed.defer_after": `${number("defer")}s` }
        : { "sample.percent": number("percent") };
      const terms = query({ role: "policy", name: `builtin:${policy}`, for: typed(values, "minutes") && `${number("minutes")}m`, dry_run: String(dryRun) });
      return report(await post(pipelinePath(pipeline, `swap?${terms}&${caller}`), null, { "weir-settings": JSON.stringify(settings) }));
    },
  });
}

/** @param {Detail} detail */
const strategyOf = (detail) => liveStatuses(detail)[0]?.backlog.strategy;

/** @param {Detail} detail */
export function proposeStrategy(detail) {
  const { has_log, in_force } = detail.controls ?? {};
  const options = STRATEGIES.filter(([name]) => has_log || name !== "fresh-first");
  propose({
    title: `Change the order of ${detail.doctor.pipeline}`,
    verb: "Start",
    basis: { detail, name: "the order", read: (it) => [strategyOf(it), it.controls?.in_force.reorder] },
    content: () => [
      h("p", {}, "It ends by itself when the backlog is gone."),
      choices("strategy", options, options[0][0]),
      !in_force?.reorder && checkbox("reorder", "Allow a later message of a key to overtake an earlier one", { required: true }),
    ],
    send: async (request) => {
      if (request.values.has("reorder")) await give(detail, "set", () => ({ values: { reorder: true } }))(request);
      return give(detail, "backlog", ({ values }) => ({ strategy: typed(values, "strategy") }))(request);
    },
  });
}

/** @param {Detail} detail */
export function proposeUsualOrder(detail) {
  propose({
    title: `Return ${detail.doctor.pipeline} to its usual order?`,
    verb: "End",
    content: () => [h("p", {}, "Messages run oldest first again, and the dropping of old ones ends.")],
    send: give(detail, "backlog", () => ({ strategy: "off" })),
  });
}

/** @param {Detail} detail */
export function proposeDrop(detail) {
  const classes = ["background", "normal", "important"];
  propose({
    title: `Drop old messages of ${detail.doctor.pipeline}`,
    verb: "Drop",
    offersDryRun: true,
    basis: { detail, name: "the priority rule", read: (it) => it.controls?.in_force.priority },
    content: () => [
      withoutRule(detail),
      h("p", {}, "You can replay them from the journal while the topic has them. A dry run counts them."),
      h("div.pair", {}, numberField("Older than", "age", 10), field("In", select("unit", UNITS))),
      ...classes.map((name, index) => checkbox(name, sentence(name), { checked: index === 0 })),
    ],
    send: give(detail, "drop", ({ values, dryRun }) => ({
      older_than_ms: Number(typed(values, "age")) * Number(typed(values, "unit")),
      classes: classes.filter((name) => values.has(name)),
      dry_run: dryRun,
    })),
  });
}
