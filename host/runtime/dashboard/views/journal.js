// Who changed what and why, and what the hosts did by themselves, newest first.

import { link, query } from "../address.js";
import { proposeDropReplay } from "../dialogs/replays.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { count, counted, moment } from "../format.js";
import { button, empty, loaded, panel } from "../parts.js";

/** @import { Feed } from "../feeds.js" */

const ENTRIES = 200;

/** @param {string} [pipeline] */
export function watchJournal(pipeline) {
  return /** @type {Feed<JournalEntry[]>} */ (watch(`journal?${query({ pipeline, limit: `${ENTRIES}` })}`, 4900));
}

/** @param {string} [pipeline] Without it, every pipeline's. @param {boolean} [mayReplay] */
export function journal(pipeline, mayReplay) {
  const feed = watchJournal(pipeline);
  const item = (/** @type {JournalEntry} */ entry) =>
    h("li", { key: `entry ${entry.id}` },
      h("time.muted", { datetime: entry.at, title: entry.at }, moment(entry.at)),
      h("span.flag", {}, entry.action),
      h("div", {},
        h("p", {},
          !pipeline && [h("a.name", { href: link({ pipeline: entry.pipeline }) }, entry.pipeline), ": "],
          entry.detail,
        ),
        h("p.muted", {}, `By ${entry.by}`, entry.reason && `: ${entry.reason}`),
        entry.followed && !entry.replayed && h("p.muted", {}, `Then: ${entry.followed}`),
        entry.dropped > 0 && h("p.muted", {},
          `${counted(entry.dropped, "message")} dropped`,
          entry.replayed > 0 && `, ${entry.replayed === entry.dropped ? "all" : count(entry.replayed)} replayed`,
        ),
        mayReplay && entry.dropped > entry.replayed && button("Replay", () => proposeDropReplay(entry)),
      ),
    );
  const scope = feed.data?.length === ENTRIES && h("span.muted", {}, `The newest ${ENTRIES}; `, h("code", {}, "weir journal"), " has more");
  return panel("Journal", scope,
    loaded(feed, "the journal", (entries) => [
      entries.length ? h("ol.journal", {}, entries.toReversed().map(item)) : empty("Nothing has been changed or dropped yet."),
    ]),
  );
}
