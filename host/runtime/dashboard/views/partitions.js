// Lag by partition: a bar for each, so that a hot one stands out among hundreds, and rows for the worst.

import { h, redraw } from "../dom.js";
import { count, counted, partitionName, rate, span } from "../format.js";
import { button, empty, panel, table } from "../parts.js";

const FEW_ROWS = 6;
const MOST_ROWS = 200;
/** Beyond this, neighbours share a bar, which shows the worst of them. */
const MOST_BARS = 256;
/** So that a lag of a few messages does not look like a tower. */
const LEAST_TOP = 100;

let isExpanded = false;

/** @param {Glance} pipeline @param {Detail} detail */
export function partitions({ figures }, { doctor, status }) {
  const topics = status.hosts.flatMap((host) => host.pipelines[0].topics);
  const isSource = (/** @type {PartitionFigures} */ it) => topics.includes(it.topic);
  const all = doctor.hosts
    .flatMap(({ host, live, figures }) => (live ? figures.partitions.map((it) => ({ ...it, host })) : []))
    .filter((it) => isSource(it) || it.lag > 0)
    .sort((a, b) => a.topic.localeCompare(b.topic) || (a.partition ?? 0) - (b.partition ?? 0));
  if (!all.length) return panel("Lag by partition", null, empty("No live host has a partition."));
  if (figures.lag === null) return panel("Lag by partition", null, empty("The lag is unknown."));
  const worst = all.toSorted((a, b) => b.lag - a.lag);
  const top = Math.max(worst[0].lag, LEAST_TOP);
  const listed = all.filter(isSource).length;
  const toggle = () => {
    isExpanded = !isExpanded;
    redraw();
  };
  const scope = listed < figures.partitions
    ? `${listed} of ${figures.partitions}: other hosts report only those that lag most`
    : counted(listed, "partition");
  return panel("Lag by partition", h("span.muted", {}, scope),
    all.length > FEW_ROWS && h("div.bars", { "aria-hidden": "true" }, bars(all, top)),
    table(worst.slice(0, isExpanded ? MOST_ROWS : FEW_ROWS), (it) => `${it.host} ${partitionName(it)}`, [
      ["Partition", (it) => h("span", { title: `on ${it.host}` }, partitionName(it))],
      ["Against the worst", (it) => h("span.meter", {}, h("i", { style: `width:${(it.lag / top) * 100}%` })), ".trend.wide-only"],
      ["Lag", (it) => count(it.lag), ".number"],
      ["Oldest", (it) => span(it.oldest_age_ms), ".number"],
      ["Produced", (it) => rate(it.produced_per_second), ".number.wide-only"],
      ["Finished", (it) => rate(it.finished_per_second), ".number.wide-only"],
    ]),
    all.length > FEW_ROWS &&
      button(isExpanded ? "Show fewer" : `Show ${all.length > MOST_ROWS ? `the worst ${MOST_ROWS}` : "all"}`, toggle, { class: "quiet" }),
  );
}

/** @param {PartitionFigures[]} all @param {number} top */
function bars(all, top) {
  const sharing = Math.ceil(all.length / MOST_BARS);
  return Array.from({ length: Math.ceil(all.length / sharing) }, (_, index) => {
    const worst = all.slice(index * sharing, (index + 1) * sharing).reduce((a, b) => (b.lag > a.lag ? b : a));
    return h("i", { style: `height:${(worst.lag / top) * 100}%`, title: `${partitionName(worst)}: ${count(worst.lag)}` });
  });
}
