// The one dialog, and the form in which every change is confirmed and then reported.

import { query } from "./address.js";
import { causeOf } from "./api.js";
import { draw, h, redraw } from "./dom.js";
import { refresh } from "./feeds.js";
import { counted, sentence } from "./format.js";
import { button, callout, field, submitted, typed } from "./parts.js";

/** @import { Child } from "./dom.js" */
/**
 * @typedef {object} Proposal
 * @property {string} title
 * @property {string} verb The label of the button that confirms it.
 * @property {() => Child[]} content What will happen, and any fields.
 * @property {(request: Submission) => Promise<Child[]>} send Gives what came of it.
 * @property {boolean} [offersDryRun]
 */
/** @typedef {{ values: FormData, caller: URLSearchParams, dryRun: boolean }} Submission */

const NAME = "weir-name";
const element = /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));

/** @type {{ title: string, content: () => Child[] } | null} */
let shown = null;
let isSending = false;

element.addEventListener("cancel", (event) => isSending && event.preventDefault());
element.addEventListener("close", () => {
  if (!element.open) closeDialog();
});

/** @param {string} title @param {() => Child[]} content */
export function openDialog(title, content) {
  // Nothing typed into one dialog may turn up in the next.
  element.close();
  draw(element, []);
  shown = { title, content };
  drawDialog();
  element.showModal();
  redraw();
}

export function closeDialog() {
  shown = null;
  element.close();
  draw(element, []);
}

export function drawDialog() {
  if (shown) draw(element, [h("h2", { id: "dialog-title" }, shown.title), ...shown.content()]);
}

/** @param {Proposal} proposal */
export function propose({ title, verb, content, send, offersDryRun }) {
  /** @type {Child[]} */
  let outcome = [];
  let isDone = false;
  const onsubmit = submitted(async (values) => {
    if (isSending || isDone) return;
    const [by, dryRun] = [typed(values, "by"), values.has("dry_run")];
    localStorage.setItem(NAME, by);
    [isSending, outcome] = [true, [callout("unknown", "Waiting for the hosts…")]];
    redraw();
    try {
      outcome = await send({ values, caller: query({ by, reason: typed(values, "reason") }), dryRun });
      isDone = !dryRun;
    } catch (error) {
      outcome = [callout("red", causeOf(error))];
    }
    isSending = false;
    refresh();
  });
  const name = localStorage.getItem(NAME);
  openDialog(title, () => [
    h("form", { onsubmit },
      !isDone && h("div.fields", {},
        content(),
        h("div.pair", {},
          field("Your name", h("input", { name: "by", required: true, maxlength: 64, value: name })),
          field("Reason", h("input", { name: "reason", maxlength: 256, autocomplete: "off", placeholder: "For the journal" })),
        ),
      ),
      h("div.outcome", { role: "status" }, outcome),
      h("footer", {},
        button(isDone ? "Close" : "Cancel", closeDialog, { disabled: isSending }),
        // Enter presses the first of these, which is then the harmless one.
        !isDone && offersDryRun && h("button", { name: "dry_run", "aria-disabled": String(isSending) }, "Dry run"),
        !isDone && h("button.primary", { "aria-disabled": String(isSending) }, verb),
      ),
    ),
  ]);
}

/** What the hosts made of a command or a swap. @param {unknown} answer */
export function report(answer) {
  const { summary, only_here, hosts, warnings, decisions } = /** @type {Change} */ (answer);
  const following = hosts.filter((host) => !host.problem).length;
  const scope = hosts.length ? ` In force on ${following} of ${counted(hosts.length, "host")}.` : "";
  const decided = Object.entries(decisions ?? {}).map(([priority, counts]) => {
    const each = Object.entries(counts).map(([decision, count]) => `${decision} ${count}`);
    return h("p", {}, h("b", {}, `${sentence(priority)}: `), each.join(", "));
  });
  return [
    callout(following === hosts.length ? "green" : "orange", `${sentence(summary)}.${scope}`),
    ...decided,
    only_here && callout("orange", `It holds on this host alone: ${only_here}`),
    ...hosts.map(({ host, problem }) => problem && callout("red", `${host}: ${problem}`)),
    ...warnings.map((warning) => callout("yellow", warning)),
  ];
}
