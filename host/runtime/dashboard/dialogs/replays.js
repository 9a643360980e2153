// Running dead letters or dropped messages again. Each replay is a job on the host, which outlives its dialog.

import { propose } from "../dialog.js";
import { h } from "../dom.js";
import { counted, moment } from "../format.js";
import { checkbox, field, typed } from "../parts.js";
import { jobState, startJob, watchJob } from "../views/jobs.js";

/** @import { Submission } from "../dialog.js" */
/** @typedef {{ reason?: string, class?: string, key?: string, id?: string, until: string }} Selection */

/** @param {string} hint @param {number} [value] */
function rateField(hint, value) {
  return field("Messages a second", h("input", { name: "rate", type: "number", min: 1, max: 1e9, step: 1, value }), hint);
}

/** @param {string} pipeline @param {string} kind @param {object} selection */
function replay(pipeline, kind, selection) {
  return async (/** @type {Submission} */ { values, caller, dryRun }) => {
    const terms = { ...selection, rate: Number(typed(values, "rate")) || null, force: values.has("force"), dry_run: dryRun };
    const started = await startJob(pipeline, caller, { [kind]: terms });
    return () => {
      const job = watchJob(started);
      return [jobState(job), job.changes && !job.end && h("p.muted", {}, "It goes on if you close this.")];
    };
  };
}

/** @param {string} pipeline @param {Selection} selection */
export function proposeLetterReplay(pipeline, selection) {
  const { reason, class: kind, key, id, until } = selection;
  const conditions = [id && ` of message ${id}`, key && ` with the key “${key}”`, kind && ` of the class “${kind}”`, reason && ` whose reason contains “${reason}”`];
  propose({
    title: `Replay dead letters of ${pipeline}?`,
    verb: "Replay",
    offersDryRun: true,
    content: () => [
      h("p", {}, "Every waiting letter", conditions, ` from before ${moment(until)} runs again, after newer messages of its key. A dry run counts them.`),
      !id && rateField("Empty means as fast as the broker takes them."),
      checkbox("force", "Even if some might run twice"),
    ],
    send: replay(pipeline, "replay_dead_letters", selection),
  });
}

/** @param {JournalEntry} entry */
export function proposeDropReplay({ pipeline, id, dropped, replayed, detail }) {
  propose({
    title: `Replay dropped messages of ${pipeline}?`,
    verb: "Replay",
    offersDryRun: true,
    content: () => [
      h("p", {}, `${counted(dropped - replayed, "message")} of journal entry ${id} (${detail}) will run, after newer messages of their keys.`),
      rateField("Empty means 1,000."),
      checkbox("force", "Even if some might run twice"),
    ],
    // An entry grows while its drops go on, and the later ones have not been seen.
    send: replay(pipeline, "replay_drops", { entry: id, up_to: dropped }),
  });
}
