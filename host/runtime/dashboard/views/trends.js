// A pipeline's rates, lag and age over time, with a mark wherever the journal has a change.

import { here, link } from "../address.js";
import { pipelinePath } from "../api.js";
import { chart, durationTop, roundTop } from "../chart.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { brief, count, moment, rate, span } from "../format.js";
import { empty, loaded, panel } from "../parts.js";
import { watchJournal } from "./journal.js";

/** @import { Feed } from "../feeds.js" */

const PERIODS_MS = new Map([["5m", 300_000], ["15m", 900_000], ["1h", 3_600_000]]);
const SHORTEST_FRAME_MS = 30_000;
const MARKED = ["swap", "rollback", "promote", "revert", "pause", "resume", "mode", "set", "backlog", "replay", "skip", "accept"];

/** @param {Glance} pipeline @param {number} toMs */
export function trends({ name, figures }, toMs) {
  const asked = here().last ?? "";
  const last = PERIODS_MS.has(asked) ? asked : "5m";
  const feed = /** @type {Feed<Series>} */ (watch(pipelinePath(name, `history?last=${last}`), 1900, `history ${name}`));
  const entries = watchJournal(name).data ?? [];
  const periods = [...PERIODS_MS.keys()].map((period) =>
    h("a", { href: link({ pipeline: name, last: period }), "aria-current": period === last && "true" }, period),
  );
  const charts = (/** @type {Series} */ series) => {
    if (!series.samples.length) return [empty("There are no readings of that time.")];
    // A host that has just started fills the charts with what it has.
    const fromMs = Math.min(series.samples[0].at_ms, toMs - SHORTEST_FRAME_MS);
    const marks = entries
      .map((entry) => ({ ...entry, atMs: Date.parse(entry.at), label: `${moment(entry.at)} ${entry.action}: ${entry.detail}` }))
      .filter(({ action, atMs }) => MARKED.includes(action) && fromMs <= atMs && atMs <= toMs);
    const frame = { series, fromMs, toMs: Math.max(toMs, ...series.samples.map((it) => it.at_ms)), marks };
    return [
      h("div.charts", {},
        chart(frame, {
          title: "Rates",
          lines: [["Done", "succeeded_per_second"], ["Produced", "produced_per_second"], ["Failed", "failed_per_second"]],
          say: rate, top: roundTop, tick: brief,
        }),
        chart(frame, {
          title: "Set aside",
          lines: [["Dropped", "dropped_per_second"], ["Deferred", "deferred_per_second"], ["Parked", "parked_per_second"], ["Filtered", "filtered_per_second"]],
          say: rate, top: roundTop, tick: brief,
        }),
        chart(frame, { title: "Lag", lines: [["Unfinished", "lag"]], say: count, top: roundTop, tick: brief }),
        chart(frame, {
          title: "Age",
          lines: [["Oldest message", "oldest_age_ms"]],
          say: span, top: durationTop, tick: span, limit: { name: "SLA", value: figures.sla_ms },
        }),
      ),
    ];
  };
  return panel("Over time", h("nav.segments", { "aria-label": "Period" }, periods), loaded(feed, "the history", charts));
}
