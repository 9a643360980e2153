// How a pipeline is doing, and why: the doctor's verdict first, then the figures behind it.

import { h } from "../dom.js";
import { count, counted, moment, partitionName, rate, roleName, sentence, span } from "../format.js";
import { advice, figure, icon, panel, standing, table, verdict } from "../parts.js";
import { partitions } from "./partitions.js";
import { trends } from "./trends.js";

const STUCK_SHOWN = 10;

/** @param {Glance} pipeline @param {Detail} detail @param {number} nowMs */
export function health(pipeline, detail, nowMs) {
  const live = liveStatuses(detail);
  return [
    diagnosis(pipeline, detail),
    pipeline.figures.hosts > 0 && figures(pipeline, detail),
    trends(pipeline, nowMs),
    h("div.columns", {}, partitions(pipeline, detail), h("div.content", {}, plugins(live), hosts(detail))),
    stuck(live.flatMap((status) => status.stuck)),
  ];
}

/** @param {Detail} detail */
export function liveStatuses({ status }) {
  return status.hosts.filter((host) => host.live).map((host) => host.pipelines[0]);
}

/** Each plugin once, however many hosts run it. @param {PipelineStatus[]} statuses */
export function runningPlugins(statuses) {
  return [...new Map(statuses.flatMap((it) => it.plugins).map((it) => [JSON.stringify(it), it])).values()];
}

/** @param {Glance} pipeline @param {Detail} detail */
function diagnosis(pipeline, { doctor }) {
  const { tone } = standing(pipeline);
  const { title, evidence, what_to_do } = verdict(pipeline);
  const hold = doctor.outlook?.hold_producers_to;
  const replicas = doctor.advice?.usual_replicas ? doctor.advice.replicas : 0;
  const steps = [
    what_to_do,
    hold ? `To let it clear, hold producers to ${rate(hold)}.` : "",
    replicas > pipeline.figures.hosts ? `The playbook advises ${counted(replicas, "host")}.` : "",
  ].filter(Boolean);
  const notes = new Set([...doctor.notes, ...pipeline.problems.filter((it) => !doctor.notes.some((note) => note.endsWith(it)))]);
  const facts = [...evidence, ...[...notes].filter((note) => !evidence.some((it) => note.endsWith(it)))];
  const also = pipeline.findings.slice(1).map((finding) =>
    h("details", { key: finding.cause },
      h("summary", {}, `Also: ${finding.title}`),
      h("ul", {}, finding.evidence.map((line) => h("li", {}, line))),
      h("p", {}, advice(finding.what_to_do)),
    ),
  );
  return h(`section.verdict.${tone}`, { "aria-label": "The doctor's verdict" },
    icon(tone),
    h("div", {}, h("h2", {}, sentence(title)), h("ul", {}, facts.map((line) => h("li", {}, line))), also),
    steps.length > 0 && h("div.steps", {}, h("h3", {}, "What to do"), steps.map((step) => h("p", {}, advice(step)))),
  );
}

/** @param {Glance} pipeline @param {Detail} detail */
function figures({ figures }, detail) {
  const { outlook } = detail.doctor;
  const deferred = liveStatuses(detail).reduce((sum, status) => sum + status.deferred, 0);
  const parked = liveStatuses(detail).reduce((sum, status) => sum + status.parked, 0);
  const aside = [parked && `${count(parked)} of them parked`, deferred && `and ${count(deferred)} deferred`].filter(Boolean);
  const risk = outlook?.within_retention ? `${outlook.within_sla ? "within" : "past"} the SLA` : "past the retention";
  const [catchUp, prospect] = !outlook ? ["–", "no backlog"]
    : figures.catch_up_ms === null ? ["Never", "at these rates"] : [span(figures.catch_up_ms), risk];
  return h("dl.figures.tiles", {},
    figure("Lag", count(figures.lag), aside.join(", ") || "unfinished messages"),
    figure("Oldest message", span(figures.oldest_age_ms), `SLA ${span(figures.sla_ms)}`),
    figure("Catches up in", catchUp, prospect),
    figure("Produced", rate(figures.produced_per_second), counted(figures.partitions, "partition")),
    figure("Finished", rate(figures.finished_per_second), `on ${counted(figures.hosts, "host")}`),
    figure("Failed", rate(figures.failed_per_second), "tries"),
  );
}

/** @param {PipelineStatus[]} live */
function plugins(live) {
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
  const plugin = (/** @type {PluginStatus} */ { role, name, digest, swap }) => [
    h("dt", {}, swap?.canary_percent ? `Canary, ${swap.canary_percent}%` : sentence(roleName(role))),
    h("dd", {},
      `${name} `, h("code.muted", { title: digest }, digest.slice(0, 12)),
      swap && h("p.muted", {},
        `Swapped in by ${swap.by} at ${moment(swap.at)}`,
        swap.until && `, until ${moment(swap.until)}`,
        swap.reason && `: ${swap.reason}`,
      ),
    ),
  ];
  return panel("What runs", null,
    h("dl.facts", {},
      runningPlugins(live).flatMap(plugin),
      changed.length > 0 && [h("dt", {}, "Overridden"), h("dd", {}, changed.join(", "))],
    ),
  );
}

/** @param {Detail} detail */
function hosts({ status }) {
  const known = (/** @type {(status: PipelineStatus) => string} */ say) =>
    (/** @type {Detail["status"]["hosts"][0]} */ host) => (host.live ? say(host.pipelines[0]) : "–");
  return panel("Hosts", null,
    table(status.hosts, (it) => it.host, [
      ["Host", (it) => [`${it.host} `, !it.live && h("span.flag", {}, `Silent for ${span(it.silent_ms)}`)]],
      ["Partitions", known((it) => count(it.partitions)), ".number.wide-only"],
      ["Calls", known((it) => `${it.running} of ${it.limit}`), ".number"],
      ["Lag", known((it) => count(it.lag)), ".number"],
    ]),
  );
}

/** @param {PipelineStatus["stuck"]} messages */
function stuck(messages) {
  const more = messages.length > STUCK_SHOWN && h("span.muted", {}, `${STUCK_SHOWN} of ${messages.length} or more`);
  return messages.length > 0 && panel("Failed, and not yet finished", more,
    table(messages.slice(0, STUCK_SHOWN), (it) => `${partitionName(it)} ${it.offset}`, [
      ["Message", (it) => h("code", {}, it.id), ".wide-only"],
      ["Place", (it) => `${partitionName(it)} at ${it.offset}`],
      ["Attempts", (it) => String(it.attempts), ".number"],
      ["Parked behind", (it) => count(it.parked), ".number.wide-only"],
      ["Reason", (it) => it.reason],
    ]),
  );
}
