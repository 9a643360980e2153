// A pipeline's newest dead letters: why they died, what they hold, and their way back.
//
// Reading them makes work for the broker, so they are read on request and not on a timer.

import { here, link, query } from "../address.js";
import { pipelinePath } from "../api.js";
import { closeDialog, openDialog } from "../dialog.js";
import { proposeLetterReplay } from "../dialogs/replays.js";
import { h } from "../dom.js";
import { mayChange, refresh, watch } from "../feeds.js";
import { count, counted, moment, partitionName } from "../format.js";
import { button, empty, loaded, panel, submitted, table, typed } from "../parts.js";

/** @import { Feed } from "../feeds.js" */
/** @import { Selection } from "../dialogs/replays.js" */

/** @param {string} pipeline */
export function deadLetters(pipeline) {
  const { reason, class: kind, key } = here();
  const feed = /** @type {Feed<NewestLetters>} */ (watch(pipelinePath(pipeline, `dead-letters?${query({ reason, class: kind, key })}`), Infinity));
  const searchFor = (/** @type {{ reason?: string, class?: string, key?: string }} */ terms) => link({ pipeline, view: "dead-letters", ...terms });
  const onsubmit = submitted((values) => {
    location.hash = searchFor({ reason: typed(values, "reason"), key: typed(values, "key") });
    refresh();
  });
  const search = h("form.search", { key: searchFor({ reason, key }), role: "search", onsubmit },
    h("input", { name: "reason", type: "search", value: reason, "aria-label": "Reason contains", placeholder: "Reason contains" }),
    mayChange() && h("input", { name: "key", type: "search", value: key, "aria-label": "Key is", placeholder: "Key is" }),
    h("button", {}, feed.loading ? "Reading…" : "Search"),
  );
  const content = (/** @type {NewestLetters} */ found) => {
    const scope = found.complete ? "" : ` among the newest ${count(found.read)} records`;
    if (!found.count) return [empty(`No dead letters${reason || kind || key ? " match" : ""}${scope}, as of ${moment(found.at)}.`)];
    // Letters that die after the reading have not been seen, and are not replayed.
    const until = found.at;
    const replay = (/** @type {string} */ label, /** @type {Selection} */ selection) =>
      mayChange() && button(label, () => proposeLetterReplay(pipeline, selection));
    return [
      h("div.heading", {},
        h("p", {}, h("b", {}, `${count(found.waiting)} waiting`), ` of ${counted(found.count, "dead letter")}${scope} in ${found.topic}, as of ${moment(found.at)}.`),
        h("div.commands", {}, (found.waiting > 0 || !found.complete) && replay(reason || kind || key ? "Replay these" : "Replay all", { reason, class: kind, key, until })),
      ),
      table(found.reasons, (it) => it.reason, [
        ["Commonest reasons", (it) => h("a.clamp", { href: searchFor({ reason, class: it.reason, key }), title: it.example }, it.reason)],
        ["Waiting", (it) => count(it.waiting), ".number"],
        ["In all", (it) => count(it.count), ".number"],
      ]),
      h("h3", {}, found.letters.length < found.count ? `The newest ${found.letters.length}` : "Letters"),
      table(found.letters, ({ place }) => `${place.partition} ${place.offset}`, [
        ["Time", (it) => (mayChange() ? button(moment(it.time), () => show(pipeline, it, until), { class: "link" }) : moment(it.time)), ".tight"],
        ["State", (it) => h(it.replayed ? "span.muted" : "span.flag", {}, it.replayed ? "Replayed" : "Waiting"), ".tight"],
        ["Key", (it) => (mayChange() ? h("code.clamp", {}, text(it.key)) : h("span.muted", {}, "hidden")), ".wide-only"],
        ["Reason", (it) => h("span.clamp", {}, it.reason)],
      ]),
    ];
  };
  return panel("Dead letters", search, loaded(feed, "the dead letters", content));
}

/** @param {Bytes} bytes */
function text(bytes) {
  if (bytes === null) return "(none)";
  return typeof bytes === "string" ? bytes : `(not text; in base64) ${bytes.base64}`;
}

/** @param {string} pipeline @param {ListedLetter} listed @param {string} until */
function show(pipeline, { place, id, replayed }, until) {
  const fact = (/** @type {string} */ name, /** @type {string | false | null} */ value) =>
    value ? [h("dt", {}, name), h("dd", {}, value)] : [];
  const content = (/** @type {WholeLetter} */ letter) => [
    h("dl.facts", {},
      fact("Reason", letter.reason),
      fact("Dead since", `${moment(letter.time)}, and ${letter.replayed ? "replayed" : "waiting"}`),
      fact("Message", letter.id),
      fact("Source", letter.topic && [partitionName(letter), letter.offset].filter((it) => it !== null).join(" at ")),
      fact("Attempts", letter.attempts !== null && String(letter.attempts)),
      fact("Plugin", letter.plugin && `${letter.plugin_name ?? ""} ${letter.plugin.slice(0, 12)}`.trim()),
      fact("Key", text(letter.key)),
      letter.headers.flatMap(({ name, value }) => fact("Header", `${text(name)}: ${text(value)}`)),
    ),
    h("h3", {}, `Payload, ${counted(letter.payload_bytes, "byte")}`),
    h("pre", { tabindex: 0 }, text(letter.payload)),
    letter.payload_clipped && h("p.muted", {}, "This is its start. ", h("code", {}, "weir dlq show"), " prints all of it."),
  ];
  openDialog("Dead letter", () => {
    const path = pipelinePath(pipeline, `dead-letters/${place.partition}/${place.offset}`);
    return [
      h("div.fields", {}, loaded(/** @type {Feed<WholeLetter>} */ (watch(path, Infinity)), "the letter", content)),
      h("footer", {},
        button("Close", closeDialog),
        id && !replayed && button("Replay", () => proposeLetterReplay(pipeline, { id, until }), { class: "primary" }),
      ),
    ];
  });
}
