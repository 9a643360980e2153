// Line charts over time. They stretch to their box, and all share one cursor.

import { h, redraw } from "./dom.js";
import { moment } from "./format.js";

/**
 * @typedef {object} Frame What all charts of a pipeline have in common.
 * @property {Series} series
 * @property {number} fromMs
 * @property {number} toMs
 * @property {{ atMs: number, label: string }[]} marks
 */
/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {[name: string, figure: keyof Sample][]} lines
 * @property {(value: number) => string} say
 * @property {(most: number) => number} top The scale's end, for these values.
 * @property {(value: number) => string} tick
 * @property {{ name: string, value: number }} [limit]
 */

const STRETCHED = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
/** Samples this many steps apart have a gap between them. */
const GAP_STEPS = 4;
const SHORT_DURATIONS_MS = [1, 2, 4, 6, 10, 20, 30, 60, 120, 240, 600, 1200, 1800, 3600].map((s) => s * 1000);

/** @type {number | null} */
let cursorMs = null;

/** A round number that has a round half. @param {number} most */
export function roundTop(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 10)));
  return power * ([1, 2, 3, 4, 6, 8].find((factor) => factor * power >= most) ?? 10);
}

/** @param {number} mostMs */
export function durationTop(mostMs) {
  return SHORT_DURATIONS_MS.find((ms) => ms >= mostMs) ?? Math.ceil(mostMs / 7_200_000) * 7_200_000;
}

/** @param {Frame} frame @param {Chart} chart */
export function chart(frame, { title, lines, say, top, tick, limit }) {
  const { series, fromMs, toMs, marks } = frame;
  const most = Math.max(0, ...series.samples.flatMap((sample) => lines.map(([, figure]) => sample[figure])));
  // A limit that is far off would flatten the line.
  const near = limit && limit.value <= most * 4 ? limit : undefined;
  const end = top(Math.max(most, near?.value ?? 0));
  const x = (/** @type {number} */ ms) => ((ms - fromMs) / (toMs - fromMs)) * 100;
  const y = (/** @type {number} */ value) => 100 - (value / end) * 100;
  const pointed = cursorMs === null ? undefined : nearest(series.samples, cursorMs);
  const shown = pointed ?? series.samples.at(-1);

  const paths = lines.flatMap(([, figure], index) => {
    const runs = unbroken(series).map((run) => run.map((sample) => [x(sample.at_ms), y(sample[figure])]));
    return [index === 0 && h("path.area", { d: runs.map(area).join("") }), h(`path.line.series-${index}`, { d: runs.map(line).join("") })];
  });
  const legend = lines.map(([name, figure], index) =>
    h("li", {}, lines.length > 1 && h(`i.series-${index}`), name, h("b", {}, shown ? say(shown[figure]) : "–")),
  );
  return h("figure.chart", { "aria-label": title },
    h("figcaption", {}, h("h3", {}, title), pointed && h("time", {}, moment(pointed.at_ms))),
    h("ul.legend", {}, legend),
    h("div.ticks", { "aria-hidden": "true" }, [end, end / 2, 0].map((value) => h("span", {}, tick(value)))),
    h("div.plot", { role: "img", "aria-label": `${title}, at most ${say(most)}. Arrow keys step through it.`, ...cursorControls(frame) },
      h("svg", STRETCHED, h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }), paths),
      near && h("span.limit", { style: `top:${y(near.value)}%` }, `${near.name} ${say(near.value)}`),
      pointed && h("span.cursor", { style: `left:${x(pointed.at_ms)}%` }),
      marks.map(({ atMs, label }) => h("span.mark", { style: `left:${x(atMs)}%`, title: label })),
    ),
    h("div.times", { "aria-hidden": "true" }, h("span", {}, moment(fromMs)), h("span", {}, moment(toMs))),
  );
}

/** @param {number[]} values @param {number} leastTop Below this, a wiggle is noise. */
export function sparkline(values, leastTop) {
  const top = Math.max(leastTop, ...values);
  const points = values.map((value, index) => [(index / (values.length - 1)) * 100, 98 - (value / top) * 96]);
  const paths = values.length > 1 && [h("path.area", { d: area(points) }), h("path.line", { d: line(points) })];
  return h("svg.sparkline", STRETCHED, paths);
}

/** @param {Frame} frame */
function cursorControls({ series: { samples }, fromMs, toMs }) {
  const point = (/** @type {number | null} */ ms) => {
    cursorMs = ms;
    redraw();
  };
  return {
    tabindex: 0,
    onblur: () => point(null),
    onpointerleave: () => point(null),
    onpointermove: (/** @type {PointerEvent} */ event) => {
      const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
      point(fromMs + ((event.clientX - box.left) / box.width) * (toMs - fromMs));
    },
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      const now = nearest(samples, cursorMs ?? toMs);
      if (step && now) point((samples[samples.indexOf(now) + step] ?? now).at_ms);
    },
  };
}

/** @param {Sample[]} samples @param {number} ms @returns {Sample | undefined} */
function nearest(samples, ms) {
  return samples.toSorted((a, b) => Math.abs(a.at_ms - ms) - Math.abs(b.at_ms - ms))[0];
}

/** @param {Series} series */
function unbroken({ samples, step_ms }) {
  /** @type {Sample[][]} */
  const runs = [];
  samples.forEach((sample, index) => {
    if (index === 0 || sample.at_ms - samples[index - 1].at_ms > GAP_STEPS * step_ms) runs.push([]);
    runs[runs.length - 1].push(sample);
  });
  return runs;
}

/** @param {number[][]} points */
function line(points) {
  return `M${points.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(2)}`).join("L")}h0`;
}

/** @param {number[][]} points */
function area(points) {
  return `${line(points)}V100H${points[0][0].toFixed(2)}Z`;
}
