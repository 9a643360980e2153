// The one dialog, and the form in which every change is confirmed and then reported.

import { query } from "./address.js";
import { causeOf, get } from "./api.js";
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
 * @property {(request: Submission) => Promise<Outcome>} send Gives what came of it.
 * @property {Basis} [basis]
 * @property {boolean} [offersDryRun]
 * @property {boolean} [needsReason]
 */
/**
 * @typedef {object} Basis What the dialog showed. If that has changed by the time it is confirmed, it refuses.
 * @property {Detail} detail
 * @property {string} name
 * @property {(detail: Detail) => unknown} read
 */
/** @typedef {{ values: FormData, caller: URLSearchParams, dryRun: boolean }} Submission */
/** @typedef {Child[] | (() => Child[])} Outcome A function is drawn anew each time. */

const NAME = "weir-name";
/** The host speaks to programs and to the command line too. @type {[RegExp, string][]} */
const PAGE_WORDS = [
  [/^`for` is/, "“Revert after” is"],
  [/^`by`/, "“Your name”"],
  [/^`reason`/, "“Reason”"],
  [/; send a component, or add settings_only=true/, "; choose another file"],
  [/with `weir set`/, "under Controls"],
  [/see `weir set --reorder`/, "allow it under Controls"],
  [/`weir dlq replay` brings it back/, "you can replay it from there"],
  [/`weir status` lists those that are/, "it may have finished meanwhile"],
  [/run `weir backlog off`/, "end them under Controls"],
  [/; see `weir skip`/, ", but it can be skipped"],
];
const element = /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));

/** @type {{ title: string, content: () => Child[] } | null} */
let shown = null;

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

export function ownName() {
  return localStorage.getItem(NAME);
}

/** @param {Proposal} proposal */
export function propose({ title, verb, content, send, basis, offersDryRun, needsReason }) {
  /** @type {Outcome} */
  let outcome = [];
  let isSending = false;
  let isDone = false;
  const onsubmit = submitted(async (values) => {
    if (isSending || isDone) return;
    const [by, dryRun] = [typed(values, "by"), values.has("dry_run")];
    localStorage.setItem(NAME, by);
    [isSending, outcome] = [true, [callout("unknown", "Waiting for the hosts. Closing this does not take it back.")]];
    redraw();
    try {
      if (basis) await check(basis);
      outcome = await send({ values, caller: query({ by, reason: typed(values, "reason") }), dryRun });
      isDone = !dryRun;
    } catch (error) {
      outcome = [callout("red", inPageWords(causeOf(error)))];
    }
    isSending = false;
    refresh();
    requestAnimationFrame(() => element.querySelector("footer")?.scrollIntoView({ block: "nearest" }));
  });
  const name = ownName();
  openDialog(title, () => [
    h("form", { onsubmit },
      !isDone && h("div.fields", {},
        content(),
        h("div.pair", {},
          field("Your name", h("input", { name: "by", required: true, maxlength: 64, value: name })),
          field("Reason",
            h("input", { name: "reason", required: needsReason, maxlength: 256, autocomplete: "off", placeholder: "For the journal" }),
          ),
        ),
      ),
      h("div.outcome", { role: "status" }, typeof outcome === "function" ? outcome() : outcome),
      h("footer", {},
        button(isDone || isSending ? "Close" : "Cancel", closeDialog),
        // Enter presses the first of these, which is then the harmless one.
        !isDone && offersDryRun && h("button", { name: "dry_run", "aria-disabled": String(isSending) }, "Dry run"),
        !isDone && h("button.primary", { "aria-disabled": String(isSending) }, verb),
      ),
    ),
  ]);
}

/** @param {Basis} basis */
async function check({ detail, name, read }) {
  const now = /** @type {Overview} */ (await get(`overview?${query({ detail: detail.doctor.pipeline })}`)).detail;
  if (!now || JSON.stringify(read(now)) !== JSON.stringify(read(detail))) {
    throw new Error(`Nothing was done: ${name} has changed since this dialog was opened. Close it, and look again.`);
  }
}

/** @param {string} text */
export function inPageWords(text) {
  return PAGE_WORDS.reduce((words, [theirs, ours]) => words.replace(theirs, ours), text);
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
    callout(following === hosts.length ? "green" : "orange", `${sentence(inPageWords(summary))}.${scope}`),
    ...decided,
    only_here && callout("orange", `It holds on this host alone: ${only_here}`),
    ...hosts.map(({ host, problem }) => problem && callout("red", `${host}: ${problem}`)),
    ...warnings.map((warning) => callout("yellow", inPageWords(warning))),
  ];
}
