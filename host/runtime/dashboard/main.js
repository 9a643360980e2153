// Draws the view that the address names, whenever something has changed and once a second.

import { here, query, takeToken } from "./address.js";
import { session, signIn } from "./api.js";
import { closeDialog, drawDialog } from "./dialog.js";
import { draw, h, redraw } from "./dom.js";
import { tend, watch } from "./feeds.js";
import { callout, empty } from "./parts.js";
import { connectionWarning, isCurrent, signInForm, topBar } from "./views/frame.js";
import { journal } from "./views/journal.js";
import { overviewPage } from "./views/overview.js";
import { pipelinePage } from "./views/pipeline.js";

/** @import { Feed } from "./feeds.js" */

const POLL_MS = 1900;
const root = /** @type {HTMLElement} */ (document.getElementById("page"));
let isRequested = false;

function page() {
  if (!session.token) {
    closeDialog();
    document.title = "Sign in · Weir";
    return [signInForm()];
  }
  const { pipeline, view } = here();
  const feed = /** @type {Feed<Overview>} */ (watch(`overview?${query({ detail: pipeline })}`, POLL_MS, "overview"));
  const { data } = feed;
  const troubled = data?.pipelines.filter((it) => it.needs_attention).length;
  const state = data && !isCurrent(feed) ? "(no answer) " : troubled ? `(${troubled}) ` : "";
  document.title = `${state}${pipeline ? `${pipeline} · ` : ""}Weir`;

  const content = (/** @type {Overview} */ overview) => {
    if (pipeline) return pipelinePage(overview, pipeline);
    return view === "journal" ? [h("h1", {}, "All pipelines"), journal()] : overviewPage(overview, isCurrent(feed));
  };
  return [
    topBar(feed),
    h("main", {},
      h("div.warnings", { role: "alert" },
        connectionWarning(feed),
        data?.store_problem && callout("orange", `The store is out of reach, so only this host is shown: ${data.store_problem}`),
      ),
      data
        ? h(isCurrent(feed) ? "div.content" : "div.content.stale", { key: `page ${pipeline}` }, content(data))
        : !feed.error && empty("Loading…"),
    ),
  ];
}

function followAddress() {
  const token = takeToken();
  if (token) signIn(token);
  closeDialog();
  redraw();
}

// A hidden tab gets no frames, and so asks the host nothing.
addEventListener("weir-redraw", () => {
  if (isRequested) return;
  isRequested = true;
  requestAnimationFrame(() => {
    isRequested = false;
    draw(root, page());
    drawDialog();
    tend();
  });
});
addEventListener("hashchange", followAddress);
setInterval(redraw, 1000);
followAddress();
