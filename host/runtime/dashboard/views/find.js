// What became of the messages with one key or id.

import { link, query } from "../address.js";
import { causeOf } from "../api.js";
import { inPageWords, ownName } from "../dialog.js";
import { proposeLetterReplay } from "../dialogs/replays.js";
import { h, redraw } from "../dom.js";
import { mayChange } from "../feeds.js";
import { count, moment, partitionName, sentence } from "../format.js";
import { button, callout, empty, field, panel, select, submitted, typed } from "../parts.js";
import { jobState, startJob, watchJob } from "./jobs.js";

const PERIODS = [["86400000", "The last day"], ["3600000", "The last hour"], ["604800000", "The last week"], ["", "All that the broker has"]];
const MOST_SHOWN = 200;

/** The latest search. It stays out of the address, since it holds a key. @type {{ pipeline: string, job?: Job, error?: string } | null} */
let search = null;

/** @param {string} pipeline */
export function find(pipeline) {
  if (!mayChange()) return panel("Find a message", null, empty("The read-only token may not search by key."));
  const onsubmit = submitted(async (values) => {
    const [period, until] = [Number(typed(values, "period")), typed(values, "until")];
    const end = until ? Date.parse(until) : Date.now();
    const terms = {
      [typed(values, "by")]: typed(values, "by") === "id" ? typed(values, "text") : values.get("text"),
      since: period ? new Date(end - period) : null,
      until: until ? new Date(end) : null,
    };
    search = await startJob(pipeline, query({ by: ownName() || "the dashboard" }), { find: terms }).then(
      (job) => ({ pipeline, job }),
      (error) => ({ pipeline, error: causeOf(error) }),
    );
    redraw();
  });
  const own = search?.pipeline === pipeline ? search : null;
  return panel("Find a message", null,
    h("form.find", { role: "search", onsubmit },
      field("By", select("by", [["key", "Key"], ["id", "Message id"]])),
      field("Key or id", h("input", { name: "text", required: true, autocapitalize: "off", autocomplete: "off" })),
      field("Produced in", select("period", PERIODS)),
      field("Up to", h("input", { name: "until", type: "datetime-local" }), "Empty means now."),
      h("button.primary", {}, "Find"),
    ),
    h("div.content", { role: "status" }, own?.error && callout("red", sentence(inPageWords(own.error))), own?.job && answer(watchJob(own.job))),
  );
}

/** @param {Job} job */
function answer(job) {
  if (!job.end || job.end.problem) return [jobState(job)];
  const { messages, notes } = /** @type {{ messages: Found[], notes: string[] }} */ (job.end.result);
  return [
    ...notes.map((note) => callout("yellow", `${sentence(note)}.`)),
    messages.length > MOST_SHOWN && h("p.muted", {}, `The newest ${MOST_SHOWN} of ${count(messages.length)}.`),
    messages.length
      ? h("ol.journal", {}, messages.slice(-MOST_SHOWN).map((found) => item(job, found)))
      : empty("The broker has no such message, in that time range."),
  ];
}

/** @param {Job} job @param {Found} found */
function item({ pipeline, started }, found) {
  const { id, produced, offset, state, at, why, plugin, entry } = found;
  return h("li", {},
    h("time.muted", { title: "When it was produced" }, produced ? moment(produced) : "unknown"),
    h("span.flag", {}, state ? sentence(state.replace("_", " ")) : "Done or dropped"),
    h("div", {},
      why && h("p", {}, sentence(why)),
      (at || plugin) && h("p.muted", {}, at && `Since ${moment(at)}`, plugin && [", by plugin ", h("code", {}, plugin.slice(0, 12))]),
      h("p.muted", {}, partitionName(found), offset !== null && ` at ${offset}`, ", id ", h("code", {}, id)),
      entry !== null && h("a", { href: link({ pipeline, view: "journal" }) }, `Journal entry ${entry}`),
      state === "dead_letter" && button("Replay", () => proposeLetterReplay(pipeline, { id, until: started })),
    ),
  );
}
