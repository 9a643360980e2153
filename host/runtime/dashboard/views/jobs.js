// Replays and searches that run on the host, and how far they have got.

import { pipelinePath, post } from "../api.js";
import { inPageWords } from "../dialog.js";
import { h } from "../dom.js";
import { mayChange, refresh, watch } from "../feeds.js";
import { count, moment, sentence } from "../format.js";
import { button, callout, panel } from "../parts.js";

/** @import { Feed } from "../feeds.js" */

const POLL_MS = 900;
const ENDED_SHOWN_MS = 600_000;

/** The latest answer about each job that a view has watched. @type {WeakMap<Job, Job>} */
const latest = new WeakMap();

/** @param {string} pipeline @param {URLSearchParams} caller @param {object} request */
export async function startJob(pipeline, caller, request) {
  return /** @type {Job} */ (await post(pipelinePath(pipeline, `jobs?${caller}`), JSON.stringify(request)));
}

/** For a view to call each time that it is drawn. @param {Job} started @returns {Job} */
export function watchJob(started) {
  const known = latest.get(started) ?? started;
  if (known.end) return known;
  const { data = known, error } = /** @type {Feed<Job>} */ (watch(`jobs/${started.id}`, POLL_MS));
  latest.set(started, data);
  // What it has changed is worth reading again.
  if (data.end && data.changes) queueMicrotask(refresh);
  return { ...data, unheard: error };
}

/** @param {Job} job */
export function jobState({ id, done, total, end, unheard }) {
  if (end) {
    const problem = end.problem === "interrupted" ? "it was stopped" : end.problem;
    const early = problem && `${end.summary ? " It ended early: " : "Nothing was done: "}${inPageWords(problem)}.`;
    const force = end.needs_force && " To go on, replay with “Even if some might run twice”.";
    return callout(problem ? "orange" : "green", end.summary, early, force);
  }
  if (unheard) return callout("orange", `${sentence(unheard)}.`);
  return h("div.progress", {},
    h("progress", { max: total || 1, value: total ? done : null, "aria-label": "Progress" }),
    h("span.muted", {}, total ? `${count(done)} of ${count(total)} read` : "Starting…"),
    mayChange() && button("Stop", () => void post(`jobs/${id}/stop`, null).catch(() => null).then(refresh)),
  );
}

/** @param {string} pipeline @param {number} nowMs */
export function replays(pipeline, nowMs) {
  const all = /** @type {Feed<Job[]>} */ (watch(pipelinePath(pipeline, "jobs"), 2 * POLL_MS)).data ?? [];
  const last = all.at(-1);
  const shown = all.filter((job) => !job.end || (job === last && nowMs - Date.parse(job.started) < ENDED_SHOWN_MS));
  return shown.length > 0 && panel("Replays", null,
    shown.map((job) => h("div.fields", { key: job.id },
      h("p", {}, `${sentence(job.what)}, `, h("span.muted", {}, `by ${job.by} at ${moment(job.started)}`)),
      jobState(job),
    )),
  );
}
