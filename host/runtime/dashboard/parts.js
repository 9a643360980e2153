// The pieces that several views are made of.

import { h } from "./dom.js";
import { counted, roleName, sentence } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Feed } from "./feeds.js" */
/** @typedef {Level | "notice" | "unknown"} Tone */

const CIRCLE = "M10 2a8 8 0 1 0 0 16 8 8 0 0 0 0-16Z";
/** Each tone has a shape of its own, so that none is told by colour alone. */
const SHAPES = {
  green: `${CIRCLE}M6.5 10.3l2.4 2.4 4.6-5`,
  yellow: "M10 1.5 18.5 10 10 18.5 1.5 10ZM10 6.5v4M10 13.4v.1",
  orange: "M10 2.2 18.6 17H1.4ZM10 8v3.8M10 14.4v.1",
  red: "M6.7 2h6.6L18 6.7v6.6L13.3 18H6.7L2 13.3V6.7ZM7.3 7.3l5.4 5.4M12.7 7.3l-5.4 5.4",
  notice: "M5 2.5h10A2.5 2.5 0 0 1 17.5 5v10a2.5 2.5 0 0 1-2.5 2.5H5A2.5 2.5 0 0 1 2.5 15V5A2.5 2.5 0 0 1 5 2.5ZM10 6.3v4.4M10 13.6v.1",
  unknown: `${CIRCLE}M6.5 10h.1M10 10h.1M13.5 10h.1`,
};

/** @param {Tone} tone */
export function icon(tone) {
  return h(`svg.icon.${tone}`, { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d: SHAPES[tone] }));
}

/** @param {Glance} pipeline @returns {{ tone: Tone, label: string }} */
export function standing({ level, paused, findings }) {
  if (level === null) return { tone: "red", label: "No live host" };
  if (paused && level === "yellow") return { tone: "notice", label: "Paused" };
  if (level !== "green") return { tone: level, label: sentence(level) };
  return findings[0].cause === "measuring" ? { tone: "unknown", label: "Measuring" } : { tone: "green", label: "Healthy" };
}

/** @param {Glance} pipeline */
export function badge(pipeline) {
  const { tone, label } = standing(pipeline);
  return h(`span.badge.${tone}`, {}, icon(tone), label);
}

/**
 * The doctor's verdict. The level also follows the age of messages and the forecast, which may have no cause to name.
 * @param {Glance} pipeline
 * @returns {Finding}
 */
export function verdict({ findings: [finding], needs_attention }) {
  if (finding.cause !== "healthy") return finding;
  return { ...finding, title: needs_attention ? "the level is raised, and nothing is wrong now" : finding.title, what_to_do: "" };
}

/** @param {Glance} pipeline */
export function flags(pipeline) {
  const labels = [
    pipeline.paused && standing(pipeline).label !== "Paused" && "Paused",
    pipeline.breaker_open && "Breaker open",
    pipeline.degraded && "Degraded",
    pipeline.problems.length > 0 && counted(pipeline.problems.length, "problem"),
    pipeline.silent_hosts > 0 && counted(pipeline.silent_hosts, "silent host"),
    pipeline.recent_dead_letters > 0 && `${counted(pipeline.recent_dead_letters, "dead letter")} in 5m`,
    pipeline.swapped && "Swapped",
  ];
  return h("span.flags", {}, labels.map((label) => label && h("span.flag", {}, label)));
}

/** The doctor's advice, which has commands between backticks. @param {string} text */
export function advice(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/** @param {string} name @param {Child} value @param {Child} [note] */
export function figure(name, value, note) {
  return h("div.figure", {}, h("dt", {}, name), h("dd", {}, value), note && h("dd.note", {}, note));
}

/** @param {string} title @param {Child} aside @param {...(Child | Child[])} content */
export function panel(title, aside, ...content) {
  return h("section.panel", { "aria-label": title }, h("header", {}, h("h2", {}, title), aside), ...content);
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} key
 * @param {[heading: string, cell: (row: Row) => Child | Child[], classes?: string][]} columns
 */
export function table(rows, key, columns) {
  const headings = columns.map(([heading, , classes = ""]) => h(`th${classes}`, { scope: "col" }, heading));
  const cells = (/** @type {Row} */ row) => columns.map(([, cell, classes = ""]) => h(`td${classes}`, {}, cell(row)));
  const body = rows.map((row) => h("tr", { key: key(row) }, cells(row)));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body)));
}

/** @param {...Child} words */
export function empty(...words) {
  return h("p.empty", {}, words);
}

/** @param {Tone} tone @param {...Child} words */
export function callout(tone, ...words) {
  return h(`div.callout.${tone}`, {}, icon(tone), h("p", {}, words));
}

/**
 * What a feed holds, or why it holds nothing, or that it is old.
 * @template T
 * @param {Feed<T>} feed @param {string} what @param {(data: T) => Child[]} view
 */
export function loaded({ data, error }, what, view) {
  const failed = error && callout("orange", `Cannot ${data ? "refresh" : "load"} ${what}: ${error}.`);
  return [failed, ...(data ? view(data) : [!error && empty(`Loading ${what}…`)])];
}

/** @param {string} label @param {Child} control @param {string} [hint] */
export function field(label, control, hint) {
  return h("label.field", {}, h("span", {}, label), control, hint && h("small", {}, hint));
}

/** @param {string} label @param {() => void} onclick @param {import("./dom.js").Attributes} [more] */
export function button(label, onclick, more) {
  return h("button", { type: "button", onclick, ...more }, label);
}

/** A form's handler. @param {(values: FormData, event: SubmitEvent) => void} handle */
export function submitted(handle) {
  return (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    handle(new FormData(/** @type {HTMLFormElement} */ (event.target), event.submitter), event);
  };
}

/** @param {FormData} values @param {string} name */
export function typed(values, name) {
  return String(values.get(name) ?? "").trim();
}

/** @param {string} name @param {string[][]} options Each a value and its label. @param {string} [chosen] */
export function select(name, options, chosen) {
  return h("select", { name }, options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));
}

/** @param {string} name @param {string} label @param {import("./dom.js").Attributes} [more] */
export function checkbox(name, label, more) {
  return h("label.choice", {}, h("input", { type: "checkbox", name, ...more }), h("span", {}, label));
}

/** @param {string} name @param {string[][]} options Each a value and its effect. @param {string} [chosen] */
export function choices(name, options, chosen) {
  const choice = (/** @type {string[]} */ [value, effect]) =>
    h("label.choice", {},
      h("input", { type: "radio", name, value, checked: value === chosen }),
      h("span", {}, h("b", {}, sentence(roleName(value))), h("small", {}, effect)),
    );
  return h("div.fields", { role: "radiogroup", "aria-label": sentence(name) }, options.map(choice));
}
