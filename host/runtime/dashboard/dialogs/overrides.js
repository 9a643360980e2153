// The values that stand in for the file's: concurrency, rate, the priority rule, fair shares and reordering.

import { propose } from "../dialog.js";
import { h } from "../dom.js";
import { counted, rate, sentence } from "../format.js";
import { choices, field, select, typed } from "../parts.js";
import { give } from "./orders.js";

/** @import { Child } from "../dom.js" */
/** @typedef {keyof Overrides} Key */

const CLASSES = ["critical", "important", "normal", "background"];
const PLACES = [["header", "A header"], ["json", "A JSON field"], ["key", "The key"]];
/** @type {Record<Key, string>} */
export const NAMES = {
  concurrency: "concurrency",
  rate: "the rate",
  priority: "the priority rule",
  fair: "fair shares",
  reorder: "reordering",
};

/** @param {Overrides} values @param {Key} key */
export function describe({ concurrency, rate: limit, priority, fair, reorder }, key) {
  return {
    concurrency: `${counted(concurrency ?? 0, "call")} at once on each host`,
    rate: limit ? `${rate(limit)} for the whole fleet` : "no fixed limit",
    priority: priority ? `from ${priority.from}, and otherwise ${priority.default}` : "none, so every message is critical",
    fair: fair ? `by ${fair.by}` : "off",
    reorder: reorder ? "allowed" : "not allowed",
  }[key];
}

/** @param {Detail} detail @param {Key} key */
function basis(detail, key) {
  return { detail, name: NAMES[key], read: (/** @type {Detail} */ it) => it.controls?.in_force[key] };
}

/** @param {Detail} detail @param {Key} key @param {Child[]} fields @param {(values: FormData) => unknown} value */
function proposeValue(detail, key, fields, value) {
  const now = detail.controls && h("p", {}, `Now: ${describe(detail.controls.in_force, key)}.`);
  propose({
    title: `Set ${NAMES[key]} of ${detail.doctor.pipeline}`,
    verb: "Set",
    basis: basis(detail, key),
    content: () => [now, ...fields],
    send: give(detail, "set", ({ values }) => ({ values: { [key]: value(values) } })),
  });
}

/** @param {Detail} detail @param {Key} key */
export function proposeReset(detail, key) {
  const now = detail.controls && `Now: ${describe(detail.controls.in_force, key)}. `;
  propose({
    title: `Reset ${NAMES[key]} of ${detail.doctor.pipeline}?`,
    verb: "Reset",
    basis: basis(detail, key),
    content: () => [h("p", {}, now, "Every host goes back to what its configuration file says.")],
    send: give(detail, "set", () => ({ reset: [key] })),
  });
}

/** @param {Detail} detail @param {number} [calls] */
export function proposeConcurrency(detail, calls) {
  const value = calls ?? detail.controls?.in_force.concurrency;
  const input = h("input", { name: "calls", type: "number", required: true, min: 1, max: 10_000, step: 1, value });
  proposeValue(detail, "concurrency", [field("Calls at once", input, "On each host.")], (values) => Number(typed(values, "calls")));
}

/** @param {Detail} detail @param {number} [perSecond] */
export function proposeRate(detail, perSecond) {
  const value = perSecond ?? detail.controls?.in_force.rate;
  const input = h("input", { name: "rate", type: "number", required: true, min: 0.001, max: 1e9, step: "any", value });
  proposeValue(detail, "rate", [field("Messages a second", input, "For the whole fleet.")], (values) => Number(typed(values, "rate")));
}

/** @param {Detail} detail */
export function proposePriority(detail) {
  const rule = detail.controls?.in_force.priority;
  const fields = [
    placeFields("Read the class from", rule?.from ?? "header:priority"),
    field("Class of all others", select("default", CLASSES.map((it) => [it, sentence(it)]), rule?.default ?? "critical"), "A critical message is never shed."),
    pairsField("Your own values", "map", rule?.map, "newsletter = background", "One on each line. A final * makes it a prefix."),
  ];
  proposeValue(detail, "priority", fields, (values) => ({
    from: place(values),
    default: typed(values, "default"),
    map: pairs(values, "map", "Your own values", `one of ${CLASSES.join(", ")}`, (text) => CLASSES.find((it) => it === text.toLowerCase())),
  }));
}

/** @param {Detail} detail @param {string} [by] */
export function proposeFair(detail, by) {
  const rule = detail.controls?.in_force.fair;
  const fields = [
    placeFields("Read the tenant from", by ?? rule?.by ?? "header:tenant"),
    field("Messages a second for each", h("input", { name: "rate", type: "number", min: 0.001, step: "any", value: rule?.rate }), "Empty means no limit."),
    h("div.pair", {},
      pairsField("Weights", "weights", rule?.weights, "acme = 3", "Turns in a round. Others have one."),
      pairsField("Rates of single tenants", "rates", rule?.rates, "acme = 100", "Messages a second."),
    ),
  ];
  proposeValue(detail, "fair", fields, (values) => ({
    by: place(values),
    rate: Number(typed(values, "rate")) || null,
    weights: pairs(values, "weights", "Weights", "a whole number from 1 to 1000", (text) => (/^([1-9]\d{0,2}|1000)$/.test(text) ? Number(text) : undefined)),
    rates: pairs(values, "rates", "Rates of single tenants", "a number above 0", (text) => (Number(text) > 0 && Number.isFinite(Number(text)) ? Number(text) : undefined)),
  }));
}

/** @param {Detail} detail */
export function proposeReorder(detail) {
  const options = [
    ["forbidden", "The messages of a key run in their order."],
    ["allowed", "A later message of a key may overtake an earlier one. Deferring and serving new messages first need this."],
  ];
  const fields = [choices("reordering", options, detail.controls?.in_force.reorder ? "allowed" : "forbidden")];
  proposeValue(detail, "reorder", fields, (values) => typed(values, "reordering") === "allowed");
}

/** @param {string} label @param {string} current Such as `header:tenant`. */
function placeFields(label, current) {
  const [kind, name] = current.split(/:(.*)/s);
  return h("div.pair", {},
    field(label, select("kind", PLACES, kind)),
    field("Its name", h("input", { name: "name", value: name, autocapitalize: "off", autocomplete: "off" }), "For JSON, a path such as /customer/id."),
  );
}

/** @param {FormData} values */
function place(values) {
  const [kind, name] = [typed(values, "kind"), typed(values, "name")];
  if (kind === "key") return kind;
  if (!name) throw new Error("“Its name” is empty.");
  return kind === "json" && !name.startsWith("/") ? `json:/${name}` : `${kind}:${name}`;
}

/** @param {string} label @param {string} name @param {object | undefined} current @param {string} placeholder @param {string} hint */
function pairsField(label, name, current, placeholder, hint) {
  const lines = Object.entries(current ?? {}).map(([left, right]) => `${left} = ${right}`);
  return field(label, h("textarea", { name, rows: 2, spellcheck: "false", autocapitalize: "off", placeholder }, lines.join("\n")), hint);
}

/** @param {FormData} values @param {string} name @param {string} label @param {string} wanted @param {(text: string) => unknown} parse */
function pairs(values, name, label, wanted, parse) {
  const lines = typed(values, name).split("\n").filter((line) => line.trim());
  return Object.fromEntries(lines.map((line) => {
    const at = line.lastIndexOf("=");
    const value = at < 0 ? undefined : parse(line.slice(at + 1).trim());
    if (value === undefined) throw new Error(`In “${label}”, the line “${line.trim()}” needs an = and then ${wanted}.`);
    return [line.slice(0, at).trim(), value];
  }));
}
