// What surrounds every view: the top bar, the state of the connection, and signing in.

import { here, link } from "../address.js";
import { session, signIn, signOut } from "../api.js";
import { h, redraw } from "../dom.js";
import { watch } from "../feeds.js";
import { moment, sentence } from "../format.js";
import { button, callout, field, submitted, typed } from "../parts.js";

/** @import { Feed } from "../feeds.js" */

/** Leaves room for a host that waits for its Prometheus. */
const STALE_AFTER_MS = 8000;
const THEME = "weir-theme";
const THEMES = ["auto", "light", "dark"];

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "auto";

/** @param {Feed<Overview>} feed */
export function isCurrent({ error, answeredAt }) {
  return !error && Date.now() - answeredAt < STALE_AFTER_MS;
}

/** @param {Feed<Overview>} feed */
export function topBar(feed) {
  const { pipeline, view } = here();
  const inJournal = !pipeline && view === "journal";
  const troubled = feed.data?.pipelines.filter((it) => it.needs_attention).length ?? 0;
  const state = feed.error ? "Disconnected" : !feed.data ? "Connecting" : isCurrent(feed) ? "Live" : "Stale";
  return h("header.top", {},
    brand(),
    h("nav.tabs", { "aria-label": "Pages" },
      h("a", { href: link({}), "aria-current": !inJournal && "page" },
        "Pipelines",
        troubled > 0 && h("span.tally", { title: `${troubled} in need of attention` }, String(troubled)),
      ),
      h("a", { href: link({ view: "journal" }), "aria-current": inJournal && "page" }, "Journal"),
    ),
    h(`span.connection.${state.toLowerCase()}`, { title: feed.data?.host }, state),
    h("div.account", {},
      watch("access", Infinity).data === "read" && h("span.flag", {}, "Read-only"),
      button(`Theme: ${document.documentElement.dataset.theme}`, nextTheme, { class: "quiet" }),
      button("Sign out", () => signOut(), { class: "quiet" }),
    ),
  );
}

/** @param {Feed<Overview>} feed */
export function connectionWarning(feed) {
  const why = sentence(feed.error || "the host is slow to answer");
  if (!feed.data) return feed.error && callout("red", h("b", {}, `${why}. `), "Trying again.");
  const age = `What you see is from ${moment(feed.answeredAt)}, and may no longer be true. Trying again.`;
  return !isCurrent(feed) && callout("red", h("b", {}, `${why}. `), age);
}

export function signInForm() {
  return h("main.sign-in", { key: "sign-in" },
    h("form.panel", { onsubmit: submitted((values) => signIn(typed(values, "token"))) },
      brand(),
      h("h1", {}, "Sign in"),
      h("p.muted", {},
        h("code", {}, "weir dashboard"), " prints a link that signs you in. Or paste the token from ",
        h("code", {}, "admin.token"), " or ", h("code", {}, "admin.read_token"), ", in the host's data directory.",
      ),
      field("Token", h("input", { name: "token", type: "password", required: true, autofocus: true, autocomplete: "off" })),
      h("div", { role: "alert" }, session.refusal && callout("red", session.refusal)),
      h("button.primary", {}, "Sign in"),
    ),
  );
}

function brand() {
  return h("span.brand", {}, h("img", { src: "dashboard/icon.svg", alt: "" }), "Weir");
}

function nextTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = THEMES[(THEMES.indexOf(dataset.theme ?? "") + 1) % THEMES.length];
  localStorage.setItem(THEME, dataset.theme);
  redraw();
}
