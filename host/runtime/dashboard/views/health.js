// How a pipeline is doing, and why: the doctor's verdict first, then the figures behind it.

import { adviceButton } from "../dialogs/advice.js";
import { proposeAccept, proposeRunWithoutStore, proposeSkip } from "../dialogs/orders.js";
import { h } from "../dom.js";
import { changedSettings, liveStatuses, runningPlugins, total } from "../fleet.js";
import { count, counted, moment, partitionName, rate, roleName, sentence, span } from "../format.js";
import { advice, button, figure, icon, panel, standing, table, verdict } from "../parts.js";
import { partitions } from "./partitions.js";
import { trends } from "./trends.js";

const STUCK_SHOWN = 10;

/** @param {Glance} pipeline @param {Detail} detail @param {number} nowMs */
export function health(pipeline, detail, nowMs) {
  return [
    diagnosis(pipeline, detail),
    pipeline.figures.hosts > 0 && figures(pipeline, detail),
    failures(pipeline, detail),
    trends(pipeline, nowMs),
    h("div.columns", {}, partitions(pipeline, detail), h("div.content", {}, plugins(detail), hosts(detail))),
  ];
}

/** @param {Glance} pipeline @param {Detail} detail */
function diagnosis(pipeline, detail) {
  const { doctor } = detail;
  const { tone } = standing(pipeline);
  const { title, evidence, what_to_do, action } = verdict(pipeline);
  const hold = doctor.outlook?.hold_producers_to;
  const replicas = doctor.advice?.usual_replicas ? doctor.advice.replicas : 0;
  const steps = [
    what_to_do,
    hold ? `To let it clear, hold producers to ${rate(hold)}.` : "",
    replicas > pipeline.figures.hosts ? `The playbook advises ${counted(replicas, "host")}.` : "",
  ].filter(Boolean);
  const facts = [...evidence, ...doctor.notes];
  const waitsForStore = detail.controls && liveStatuses(detail).some((status) => status.waits_for_orders);
  const also = pipeline.findings.slice(1).map((finding) =>
    h("details", { key: finding.cause },
      h("summary", {}, `Also: ${finding.title}`),
      h("ul", {}, finding.evidence.map((line) => h("li", {}, line))),
      h("p", {}, advice(finding.what_to_do)),
      adviceButton(finding.action, detail),
    ),
  );
  return h(`section.verdict.${tone}`, { "aria-label": "The doctor's verdict" },
    icon(tone),
    h("div", {}, h("h2", {}, sentence(title)), h("ul", {}, facts.map((line) => h("li", {}, line))), also),
    steps.length > 0 && h("div.steps", {}, h("h3", {}, "What to do"), steps.map((step) => h("p", {}, advice(step))),
      adviceButton(action, detail),
      waitsForStore && button("Run without the store…", () => proposeRunWithoutStore(detail)),
    ),
  );
}

/** @param {Glance} pipeline @param {Detail} detail */
function figures({ figures }, detail) {
  const { outlook } = detail.doctor;
  const deferred = total(detail, (status) => status.deferred);
  const parked = total(detail, (status) => status.parked);
  const aside = [parked && `${count(parked)} of them parked`, deferred && `and ${count(deferred)} deferred`].filter(Boolean);
  const risk = outlook?.within_retention ? `${outlook.within_sla ? "within" : "past"} the SLA` : "past the retention";
  const known = (/** @type {string} */ text) => (figures.lag === null ? "unknown" : text);
  const [catchUp, prospect] = !outlook ? [known("–"), figures.catch_up_ms === null ? "" : "no backlog"]
    : figures.catch_up_ms === null ? ["Never", "at these rates"] : [span(figures.catch_up_ms), risk];
  return h("dl.figures.tiles", {},
    figure("Lag", count(figures.lag), aside.join(", ") || "unfinished messages"),
    figure("Oldest message", known(span(figures.oldest_age_ms)), `SLA ${span(figures.sla_ms)}`),
    figure("Catches up in", catchUp, prospect),
    figure("Produced", known(rate(figures.produced_per_second)), counted(figures.partitions, "partition")),
    figure("Done", rate(figures.succeeded_per_second), `on ${counted(figures.hosts, "host")}`),
    figure("Failed", rate(figures.failed_per_second), "tries"),
    figure("Dead letters", rate(figures.dead_letters_per_second)),
    figure("Dropped", rate(figures.dropped_per_second)),
    figure("Deferred", rate(figures.deferred_per_second)),
    figure("Parked", rate(figures.parked_per_second)),
    figure("Filtered", rate(figures.filtered_per_second)),
    figure("Degraded", rate(figures.degraded_per_second)),
  );
}

/** @param {Detail} detail */
function plugins(detail) {
  const live = liveStatuses(detail);
  if (!live.length) return null;
  const [{ overrides, mode_lever, backlog }] = live;
  const changed = [
    mode_lever && `mode ${mode_lever}`,
    overrides.concurrency && `concurrency ${overrides.concurrency}`,
    overrides.rate && `rate ${rate(overrides.rate)}`,
    overrides.priority && "the priority rule",
    overrides.fair && "fair shares",
    overrides.reorder !== null && `reorder ${overrides.reorder}`,
    backlog.strategy && `backlog ${backlog.strategy}`,
  ].filter(Boolean);
  const plugin = (/** @type {PluginStatus} */ it, { role, name, digest, swap } = it) => [
    h("dt", {}, swap?.canary_percent ? `Canary, ${swap.canary_percent}%` : sentence(roleName(role))),
    h("dd", {},
      `${name} `, h("code.muted", { title: digest }, digest.slice(0, 12)),
      swap && h("p.muted", {},
        `Swapped in by ${swap.by} at ${moment(swap.at)}${changedSettings(it)}`,
        swap.until && `, until ${moment(swap.until)}`,
        swap.reason && `: ${swap.reason}`,
      ),
    ),
  ];
  return panel("What runs", null,
    h("dl.facts", {},
      runningPlugins(detail).flatMap((it) => plugin(it)),
      changed.length > 0 && [h("dt", {}, "Overridden"), h("dd", {}, changed.join(", "))],
    ),
  );
}

/** @param {Detail} detail */
function hosts({ status, doctor }) {
  const known = (/** @type {(status: PipelineStatus) => string} */ say) =>
    (/** @type {Detail["status"]["hosts"][0]} */ host) => (host.live ? say(host.pipelines[0]) : "–");
  return panel("Hosts", null,
    table(status.hosts, (it) => it.host, [
      ["Host", (it) => [`${it.host} `, !it.live && h("span.flag", {}, `Silent for ${span(it.silent_ms)}`)]],
      ["Partitions", known((it) => count(it.partitions)), ".number.wide-only"],
      ["Calls", known((it) => `${it.running} of ${it.limit}`), ".number"],
      ["Lag", known((it) => count(doctor.figures.lag === null ? null : it.lag)), ".number"],
    ]),
  );
}

/** @param {Glance} pipeline @param {Detail} detail */
function failures({ findings }, detail) {
  const live = liveStatuses(detail);
  const messages = live.flatMap((status) => [...status.stuck, ...status.failing]);
  if (!messages.length) return null;
  // Skipping one does not help where they all fail.
  const isOutage = findings[0].cause === "downstream_down" || live.some((status) => status.failing.length);
  const reasons = [...new Set(messages.map((it) => it.detail ?? it.reason))].slice(0, STUCK_SHOWN);
  const list = table(messages.slice(0, STUCK_SHOWN), (it) => `${partitionName(it)} ${it.offset}`, [
    ["Message", (it) => h("code", {}, it.id), ".wide-only"],
    ["Place", (it) => (it.partition === null ? it.topic : `${partitionName(it)} at ${it.offset}`)],
    ["Attempts", (it) => String(it.attempts), ".number.wide-only"],
    ["Parked behind", (it) => count(it.parked), ".number.wide-only"],
    ["Reason", (it) => h("span.clamp", {}, it.detail ?? it.reason)],
    ["", (it) => detail.controls && button("Skip", () => proposeSkip(detail, it)), ".tight"],
  ]);
  if (!isOutage) {
    const more = messages.length > STUCK_SHOWN && h("span.muted", {}, `${STUCK_SHOWN} of ${messages.length} or more`);
    return panel("Stuck messages", more, list);
  }
  const accept = detail.controls && total(detail, (it) => it.all_failing) > 0 && button("The messages are bad…", () => proposeAccept(detail));
  return panel("Why calls fail", accept,
    h("ul", {}, reasons.map((reason) => h("li", {}, reason))),
    h("details", {}, h("summary", {}, "The oldest of these messages"), list),
  );
}
