// One pipeline: its heading and commands, and its tabs.

import { here, link } from "../address.js";
import { h } from "../dom.js";
import { badge, empty, flags } from "../parts.js";
import { commands, controls } from "./controls.js";
import { find } from "./find.js";
import { health } from "./health.js";
import { replays } from "./jobs.js";
import { journal } from "./journal.js";
import { deadLetters } from "./letters.js";

const TABS = [["", "Health"], ["controls", "Controls"], ["dead-letters", "Dead letters"], ["find", "Find"], ["journal", "Journal"]];

/** @param {Overview} overview @param {string} name */
export function pipelinePage({ pipelines, detail, now_ms }, name) {
  const pipeline = pipelines.find((it) => it.name === name);
  if (!pipeline) {
    return [h("h1", {}, name), empty("No host runs a pipeline of this name. ", h("a", { href: link({}) }, "See all pipelines"))];
  }
  if (detail?.doctor.pipeline !== name) return [empty("Loading…")];
  const { view = "" } = here();
  const tab = (/** @type {string[]} */ [target, label]) =>
    h("a", { href: link({ pipeline: name, view: target }), "aria-current": view === target && "page" }, label);
  const content = () => {
    if (view === "dead-letters") return [deadLetters(name)];
    if (view === "controls") return controls(detail);
    if (view === "find") return [find(name)];
    return view === "journal" ? [journal(name, detail.controls?.has_log)] : health(pipeline, detail, now_ms);
  };
  return [
    h("header.heading", {}, h("h1", {}, name), badge(pipeline), flags(pipeline), commands(pipeline, detail)),
    h("nav.tabs.ruled", { "aria-label": name }, TABS.map(tab)),
    replays(name, now_ms),
    h("div.content", { key: `tab ${view}` }, content()),
  ];
}
