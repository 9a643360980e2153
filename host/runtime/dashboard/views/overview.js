// All pipelines, in the host's order: the worst few as cards that say what is wrong, the rest as rows.

import { link } from "../address.js";
import { sparkline } from "../chart.js";
import { h, redraw } from "../dom.js";
import { count, counted, rate, sentence, span } from "../format.js";
import { advice, badge, empty, figure, flags, icon, panel, standing, table, verdict } from "../parts.js";

const CARDS = 6;
const SEARCH_FROM = 8;
const LEAST_TOP = 100;

let search = "";

/** @param {Overview} overview @param {boolean} isCurrent */
export function overviewPage(overview, isCurrent) {
  const { pipelines } = overview;
  const cards = pipelines.filter((it) => it.needs_attention).slice(0, CARDS);
  const others = pipelines.filter((it) => !cards.includes(it));
  return [
    summary(overview, isCurrent),
    cards.length > 0 && h("div.cards", {}, cards.map(card)),
    others.length > 0 && list(cards.length ? "Other pipelines" : "Pipelines", others),
  ];
}

/** @param {Overview} overview @param {boolean} isCurrent */
function summary({ pipelines, live_hosts, host }, isCurrent) {
  const troubled = pipelines.filter((it) => it.needs_attention);
  const isStarting = pipelines.some((it) => standing(it).tone === "unknown");
  const total = (/** @type {keyof GroupFigures} */ name) => pipelines.reduce((sum, it) => sum + (it.figures[name] ?? 0), 0);
  const knowsLag = pipelines.every((it) => it.figures.lag !== null);
  /** @type {[import("../parts.js").Tone, string]} */
  let [tone, headline] = ["green", "All pipelines are healthy"];
  if (!isCurrent) [tone, headline] = ["unknown", "The present state is not known"];
  else if (troubled.length) {
    const who = troubled.length === 1 ? `${troubled[0].name} needs` : `${troubled.length} pipelines need`;
    [tone, headline] = [standing(troubled[0]).tone, `${who} attention`];
  } else if (!pipelines.length) [tone, headline] = ["unknown", "No pipeline is running"];
  else if (isStarting) [tone, headline] = ["unknown", "Taking readings"];
  return h("header.summary", {},
    icon(tone),
    h("div", {},
      h("h1", {}, headline),
      h("p.muted", {}, `${counted(pipelines.length, "pipeline")} on ${counted(live_hosts, "live host")}, seen from ${host}`),
    ),
    h("dl.figures", {},
      figure("Produced", rate(total("produced_per_second"))),
      figure("Done", rate(total("succeeded_per_second"))),
      figure("Lag", count(knowsLag ? total("lag") : null)),
    ),
  );
}

/** @param {Glance} pipeline */
function card(pipeline) {
  const { name, figures } = pipeline;
  const { title, evidence, what_to_do } = verdict(pipeline);
  return h(`article.card.${standing(pipeline).tone}`, { key: name, "aria-label": name },
    h("header", {}, h("h2", {}, h("a", { href: link({ pipeline: name }) }, name)), badge(pipeline)),
    h("p.cause", {}, sentence(title)),
    h("p.muted.clamp", {}, evidence[0]),
    what_to_do && h("p.clamp", {}, advice(what_to_do)),
    flags(pipeline),
    figures.lag !== null && h("dl.figures", {},
      figure("Lag", count(figures.lag)),
      figure("Oldest", span(figures.oldest_age_ms), `SLA ${span(figures.sla_ms)}`),
      figure("Done", rate(figures.succeeded_per_second), `of ${rate(figures.produced_per_second)}`),
    ),
    trend(pipeline),
  );
}

/** @param {string} title @param {Glance[]} pipelines */
function list(title, pipelines) {
  const oninput = (/** @type {InputEvent} */ event) => {
    search = /** @type {HTMLInputElement} */ (event.target).value;
    redraw();
  };
  const box = (search || pipelines.length >= SEARCH_FROM) &&
    h("input", { type: "search", "aria-label": "Find a pipeline", placeholder: "Find a pipeline", value: search, oninput });
  const rows = pipelines.filter(({ name }) => name.toLowerCase().includes(search.trim().toLowerCase()));
  const known = (/** @type {(figures: GroupFigures) => string} */ say) => (/** @type {Glance} */ it) =>
    it.figures.lag === null ? "unknown" : say(it.figures);
  return panel(title, box,
    rows.length === 0 ? empty("None of these has that name.") : table(rows, (it) => it.name, [
      ["Pipeline", ({ name }) => h("a.name", { href: link({ pipeline: name }) }, name)],
      ["State", badge],
      ["Notes", (it) => [it.needs_attention && `${sentence(verdict(it).title)} `, flags(it)], ".wide-only"],
      ["Produced", known((it) => rate(it.produced_per_second)), ".number.wide-only"],
      ["Done", known((it) => rate(it.succeeded_per_second)), ".number.wide-only"],
      ["Oldest", known((it) => span(it.oldest_age_ms)), ".number.wide-only"],
      ["Lag", known((it) => count(it.lag)), ".number"],
      ["Lag over 5m", trend, ".trend.wide-only"],
    ]),
  );
}

/** A few messages, or a second's work, are no backlog and stay low. @param {Glance} pipeline */
function trend({ recent_lag, figures }) {
  return sparkline(recent_lag, Math.max(figures.finished_per_second, LEAST_TOP));
}
