// Pause, resume, the mode, a rollback, and giving up on messages.

import { pipelinePath, post } from "../api.js";
import { propose, report } from "../dialog.js";
import { h } from "../dom.js";
import { changedSettings, liveStatuses, runningPlugins, total } from "../fleet.js";
import { counted, partitionName } from "../format.js";
import { choices, typed } from "../parts.js";

/** @import { Submission } from "../dialog.js" */

const MODES = [
  ["auto", "Degraded while the level is red."],
  ["normal", "Never degraded, whatever the level."],
  ["degraded", "All but critical messages go to the degraded handler."],
];

/** @param {Detail} detail @param {string} command @param {(request: Submission) => object} [body] */
export function give({ doctor }, command, body = () => ({})) {
  return async (/** @type {Submission} */ request) =>
    report(await post(pipelinePath(doctor.pipeline, `${command}?${request.caller}`), JSON.stringify(body(request))));
}

/** @param {Detail} detail */
export function proposePause(detail) {
  const effect = "No host will start another message until someone resumes it, so its lag will grow.";
  propose({ title: `Pause ${detail.doctor.pipeline}?`, verb: "Pause", content: () => [h("p", {}, effect)], send: give(detail, "pause") });
}

/** @param {Detail} detail */
export function proposeResume(detail) {
  const effect = "Every host will start messages again, beginning with the backlog.";
  propose({ title: `Resume ${detail.doctor.pipeline}?`, verb: "Resume", content: () => [h("p", {}, effect)], send: give(detail, "resume") });
}

/** @param {Detail} detail @param {string} [chosen] */
export function proposeMode(detail, chosen) {
  const read = (/** @type {Detail} */ it) => liveStatuses(it)[0]?.mode_lever ?? "auto";
  propose({
    title: `Set the mode of ${detail.doctor.pipeline}`,
    verb: "Set mode",
    basis: { detail, name: "the mode", read },
    content: () => [choices("mode", MODES, chosen ?? read(detail))],
    send: give(detail, "mode", ({ values }) => ({ mode: typed(values, "mode") })),
  });
}

/** @param {Detail} detail @param {Role} [only] */
export function proposeRollback(detail, only) {
  const swapped = runningPlugins(detail).filter((plugin) => plugin.swap && (!only || plugin.role === only));
  const oldestFirst = swapped.toSorted((a, b) => Date.parse(a.swap?.at ?? "") - Date.parse(b.swap?.at ?? ""));
  const latest = new Map(oldestFirst.map((it) => [it.role, `Undoes ${it.swap?.by}'s swap to ${it.name}${changedSettings(it)}.`]));
  propose({
    title: `Roll ${detail.doctor.pipeline} back?`,
    verb: "Roll back",
    content: () => [
      h("p", {}, "Every host goes back to what it ran before the swap."),
      choices("role", [...latest], oldestFirst.at(-1)?.role),
    ],
    send: give(detail, "rollback", ({ values }) => {
      const role = typed(values, "role");
      // With the id of the swap that was shown, the host refuses if another has come since.
      return { role, swap: oldestFirst.findLast((plugin) => plugin.role === role)?.swap?.id ?? undefined };
    }),
  });
}

/** @param {Detail} detail @param {StuckMessage} message */
export function proposeSkip(detail, message) {
  const { id, topic, partition, offset, reason, detail: whole } = message;
  const later = detail.controls?.has_log ? "You can replay it from the journal while the topic has it." : "That is final.";
  propose({
    title: `Skip a message of ${detail.doctor.pipeline}?`,
    verb: "Skip",
    needsReason: true,
    content: () => [
      h("p", {}, "Message ", h("code", {}, id), partition !== null && `, in ${partitionName(message)} at ${offset},`, ` fails: ${whole ?? reason}`),
      h("p", {}, "Later messages of its key will run without it."),
      choices("way", [["dead_letter", "You can replay it from the dead letters."], ["drop", later]], "dead_letter"),
    ],
    send: give(detail, "skip", ({ values }) => ({
      ...(partition === null ? { id } : { position: { topic, partition, offset } }),
      dead_letter: typed(values, "way") === "dead_letter",
    })),
  });
}

/** @param {Detail} detail */
export function proposeAccept(detail) {
  propose({
    title: `Accept that these messages of ${detail.doctor.pipeline} are bad?`,
    verb: "Accept",
    needsReason: true,
    content: () => [
      h("p", {}, `Weir keeps ${counted(total(detail, (it) => it.all_failing), "message")} from the dead letters, since nothing shows that the downstream works.`),
      h("p", {}, "If you accept, all that the topics hold now becomes a dead letter if it fails, until a message succeeds. That may be the whole backlog."),
    ],
    send: give(detail, "accept"),
  });
}

/** @param {Detail} detail */
export function proposeRunWithoutStore(detail) {
  propose({
    title: `Run ${detail.doctor.pipeline} without the store?`,
    verb: "Run",
    content: () => [h("p", {}, "This one host will run by its file. It will know of no earlier pause or swap until the store is back.")],
    send: give(detail, "resume", () => ({ without_store: true })),
  });
}

/** @param {Detail} detail */
export function proposeRelease(detail) {
  propose({
    title: `Release the deferred messages of ${detail.doctor.pipeline}?`,
    verb: "Release",
    content: () => [h("p", {}, "What has been deferred so far comes back once the pressure is gone.")],
    send: give(detail, "resume", () => ({ deferred: true })),
  });
}
