//! `weir status`: the pipeline in the worst state comes first, and its first line says what is wrong.
//!
//! A silent host's figures are old, so they count towards no total.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use weir_api::{Access, FleetStatus, HostStatus, PipelineStatus, PluginStatus, StuckMessage, Verdict};
use weir_core::{BreakerState, Level, Mode};
use weir_engine::{Behind, BusyTenant, Counters, Limit, ParkedGroup, control::ModeChoice};
use weir_insight::doctor::Cause;

use super::connection::Connection;
use crate::{
    terminal::{say, say_json, table},
    time,
};

const DIGEST_CHARS: usize = 12;
const STUCK_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// [default: every pipeline]
    pipeline: Option<String>,
    /// Show the whole reasons of this host's stuck messages, which may quote them, and its busiest tenants. Needs admin.token
    #[arg(long)]
    details: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { pipeline, details, connection }: Args) -> Result<()> {
    let mut status: FleetStatus = match details {
        true => connection.open(Access::Change)?.get(&["status", "details"]).await?,
        false => connection.open(Access::Read)?.get(&["status"]).await?,
    };
    if let Some(name) = pipeline {
        keep_only(&name, &mut status)?;
    }
    Ok(if connection.json { say_json(&status) } else { lines(&status).iter().try_for_each(say) }?)
}

fn keep_only(name: &str, status: &mut FleetStatus) -> Result<()> {
    let known: BTreeSet<_> =
        status.hosts.iter().flat_map(|host| &host.pipelines).map(|it| &*it.name).collect();
    ensure!(
        known.contains(name),
        "no host has a pipeline {name:?}; they run {}",
        Vec::from_iter(known).join(", ")
    );
    status.hosts.retain_mut(|host| {
        host.pipelines.retain(|pipeline| pipeline.name == name);
        !host.pipelines.is_empty()
    });
    status.diagnoses.retain(|pipeline, _| pipeline == name);
    Ok(())
}

/// One pipeline, on each host that has it.
struct Spread<'a> {
    name: &'a str,
    /// A host of 0.1.0 gives none.
    verdict: Option<&'a Verdict>,
    hosts: Vec<(&'a HostStatus, &'a PipelineStatus)>,
}

fn lines(status: &FleetStatus) -> Vec<String> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for host in &status.hosts {
        for pipeline in &host.pipelines {
            by_name.entry(pipeline.name.as_str()).or_default().push((host, pipeline));
        }
    }
    let mut pipelines: Vec<_> = by_name
        .into_iter()
        .map(|(name, hosts)| Spread { name, verdict: status.diagnoses.get(name), hosts })
        .collect();
    pipelines.sort_by_cached_key(|pipeline| Reverse((pipeline.level(), pipeline.alarms().len())));

    let store = status.store_problem.iter();
    let store =
        store.map(|why| vec![format!("THE STORE IS OUT OF REACH, so only this host is shown: {why}")]);
    let sections: Vec<_> = store.chain(pipelines.iter().map(Spread::lines)).collect();
    if sections.is_empty() {
        vec!["No pipeline is running.".to_owned()]
    } else {
        sections.join(&String::new())
    }
}

impl Spread<'_> {
    fn live(&self) -> impl Iterator<Item = &PipelineStatus> {
        self.hosts.iter().filter(|(host, _)| host.live).map(|(_, pipeline)| *pipeline)
    }

    fn total(&self, figure: impl Fn(&PipelineStatus) -> u64) -> u64 {
        self.live().map(figure).fold(0, u64::saturating_add)
    }

    fn level(&self) -> Option<Level> {
        let own = self.live().map(|pipeline| pipeline.engine.level).max();
        own.map(|level| self.verdict.map_or(level, |verdict| verdict.level))
    }

    /// `None` while the pipeline is healthy.
    fn cause(&self) -> Option<Cause> {
        self.verdict.map(|verdict| verdict.finding.cause).filter(|cause| *cause != Cause::Healthy)
    }

    fn knows_lag(&self) -> bool {
        self.verdict.is_none_or(|verdict| verdict.lag.is_some())
    }

    /// Messages that fail with all others are not stuck, and skipping one would not help.
    fn stuck<'p>(&self, pipeline: &'p PipelineStatus) -> (&'p [StuckMessage], &'p [StuckMessage]) {
        match self.cause() {
            Some(Cause::DownstreamDown) if pipeline.failing.is_empty() => (&[], &pipeline.stuck),
            _ => (&pipeline.stuck, &pipeline.failing),
        }
    }

    fn diagnosis(&self) -> Vec<String> {
        let Some(Verdict { finding, also, .. }) = self.verdict.filter(|_| self.cause().is_some()) else {
            return Vec::new();
        };
        let told = [finding].into_iter().chain(also).filter(|it| it.cause.level() > Level::Green);
        let lines =
            told.flat_map(|it| Some(format!("{:9}{}: {}", "doctor", it.cause.words(), it.evidence.first()?)));
        let to_do =
            (finding.cause.level() > Level::Green).then(|| format!("{:9}{}", "to do", finding.what_to_do));
        lines.chain(to_do).collect()
    }

    fn lines(&self) -> Vec<String> {
        let level = self.level().map_or("NO LIVE HOST", level_name).to_owned();
        // These have words of their own among the alarms.
        let cause = self.cause().filter(|cause| !matches!(cause, Cause::Paused | Cause::HostProblem));
        let states = [Some(level), cause.map(|cause| cause.words().to_owned())].into_iter().flatten();
        let headline = format!("{}: {}", self.name, Vec::from_iter(states.chain(self.alarms())).join(", "));
        let details = [
            self.diagnosis(),
            self.totals(),
            self.host_table(),
            self.labelled("runs", |pipeline| pipeline.plugins.iter().map(plugin).collect()),
            self.labelled("changed", changes),
            self.labelled("canary", last_canary),
            self.labelled("advice", |pipeline| advice(pipeline, self.live().count())),
            self.labelled("held to", |pipeline| {
                let rate = pipeline.engine.rate_limit.filter(|_| pipeline.engine.limited_by == Limit::Rate);
                rate.map(|rate| format!("{}/s by its rate", per_second(rate))).into_iter().collect()
            }),
            self.labelled("held to", |pipeline| {
                let budget = bytesize::ByteSize(pipeline.instances.budget_bytes as u64);
                let line = |calls| format!("{calls} calls at once by its memory_budget of {budget}");
                pipeline.instances.held_to.map(line).into_iter().collect()
            }),
            self.labelled("STUCK", |pipeline| stuck(self.stuck(pipeline).0)),
            self.labelled("failing", |pipeline| failing(self.stuck(pipeline).1)),
            self.labelled("parked", |pipeline| {
                pipeline.engine.parked_groups.iter().take(STUCK_SHOWN).map(parked).collect()
            }),
            self.labelled("tenant", |pipeline| pipeline.busiest_tenants.iter().map(tenant).collect()),
            self.labelled("PROBLEM", PipelineStatus::all_problems),
        ];
        [headline].into_iter().chain(details.concat().iter().map(|line| format!("  {line}"))).collect()
    }

    fn alarms(&self) -> Vec<String> {
        let mut alarms: Vec<_> = self.live().flat_map(states).map(str::to_owned).collect();
        alarms.sort();
        alarms.dedup();
        let counts = [
            (self.total(|pipeline| self.stuck(pipeline).0.len() as u64), "stuck message"),
            (self.total(|pipeline| pipeline.all_problems().len() as u64), "problem"),
            ((self.hosts.len() - self.live().count()) as u64, "silent host"),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        alarms.extend(
            counts.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" })),
        );
        let parked = self.total(|pipeline| pipeline.engine.parked);
        alarms.extend((parked > 0).then(|| format!("{} parked", HumanCount(parked))));
        alarms
    }

    fn totals(&self) -> Vec<String> {
        let Some(oldest) = self.live().max_by_key(|pipeline| pipeline.engine.oldest_age) else {
            return Vec::new();
        };
        let now = format!(
            "lag {}, oldest {} (SLA {}), finishing {}/s, {} deferred",
            known(self.knows_lag(), HumanCount(self.total(|pipeline| pipeline.engine.lag)).to_string()),
            known(self.knows_lag(), time::span(weir_config::durations::millis(oldest.engine.oldest_age))),
            time::span(oldest.sla_ms),
            per_second(self.live().map(|pipeline| pipeline.finished_per_second).sum()),
            HumanCount(self.total(|pipeline| pipeline.engine.deferred)),
        );
        let count = |what, counter: fn(&Counters) -> u64| {
            let count = self.total(|pipeline| counter(&pipeline.engine.counters));
            (count > 0 || what == "done").then(|| format!("{what} {}", HumanCount(count)))
        };
        let counts = [
            count("done", |counters| counters.done),
            count("duplicates", |counters| counters.duplicates),
            count("failures", |counters| counters.failures),
            count("dead letters", |counters| counters.dead_letters),
            count("degraded", |counters| counters.degraded),
            count("deferred", |counters| counters.deferred),
            count("dropped", |counters| counters.dropped),
            count("filtered", |counters| counters.filtered),
            count("unreadable to the priority rule", |counters| counters.unreadable),
            count("stopped by memory_budget", |counters| counters.evicted),
        ];
        vec![now, format!("since start: {}", counts.into_iter().flatten().collect::<Vec<_>>().join(", "))]
    }

    fn host_table(&self) -> Vec<String> {
        let row = |(host, pipeline): &(&HostStatus, &PipelineStatus)| {
            let knows_lag =
                pipeline.figures.knows_lag() && (pipeline.engine.partitions > 0 || self.knows_lag());
            let state = match host.live {
                true if pipeline.cannot_run => states(pipeline).join(", "),
                true => [vec![level_name(pipeline.engine.level)], states(pipeline)].concat().join(", "),
                false => format!("SILENT for {}", time::span(host.silent_ms)),
            };
            [
                host.host.clone(),
                pipeline.engine.partitions.to_string(),
                known(knows_lag, HumanCount(pipeline.engine.lag).to_string()),
                known(knows_lag, time::span(weir_config::durations::millis(pipeline.engine.oldest_age))),
                per_second(pipeline.finished_per_second),
                format!("{}/{}", pipeline.engine.running, pipeline.engine.limit),
                pipeline.engine.waiting.to_string(),
                state,
            ]
        };
        let heading = ["HOST", "PARTITIONS", "LAG", "OLDEST", "PER SECOND", "RUNNING", "WAITING", "STATE"];
        table(heading, self.hosts.iter().map(row))
    }

    /// Says each thing once, and names the hosts if it is not true of all.
    fn labelled(&self, label: &str, facts: impl Fn(&PipelineStatus) -> Vec<String>) -> Vec<String> {
        let mut found = Vec::<(String, Vec<&str>)>::new();
        for (host, pipeline) in self.hosts.iter().filter(|(host, _)| host.live) {
            for fact in facts(pipeline) {
                match found.iter_mut().find(|(known, _)| *known == fact) {
                    Some((_, hosts)) => hosts.push(&host.host),
                    None => found.push((fact, vec![&host.host])),
                }
            }
        }
        let line = |(fact, hosts): (String, Vec<&str>)| match hosts.len() < self.live().count() {
            true => format!("{label:9}on {}: {fact}", hosts.join(", ")),
            false => format!("{label:9}{fact}"),
        };
        found.into_iter().map(line).collect()
    }
}

fn known(is_known: bool, figure: String) -> String {
    if is_known { figure } else { "unknown".to_owned() }
}

fn advice(pipeline: &PipelineStatus, hosts: usize) -> Vec<String> {
    let advice = &pipeline.advice;
    let reason = advice.sign.map_or("the trouble is over", |sign| sign.words());
    let scaling = advice.usual_replicas.filter(|_| advice.replicas != hosts || advice.partitions.is_some());
    let scaling = scaling.map(|_| format!("{advice} ({reason})"));
    scaling
        .into_iter()
        .chain(
            pipeline
                .engine
                .replays_wait
                .then(|| "replays of dead letters wait until the level falls".to_owned()),
        )
        .collect()
}

fn stuck(messages: &[StuckMessage]) -> Vec<String> {
    let line =
        |StuckMessage { id, topic, partition, offset, attempts, reason, detail, .. }: &StuckMessage| {
            let reason = detail.as_ref().unwrap_or(reason);
            let position = partition.map(|number| format!("/{number}, offset {offset}")).unwrap_or_default();
            format!("{id} ({topic}{position}; attempts spent: {attempts}): {reason}")
        };
    let mut lines: Vec<_> = messages.iter().take(STUCK_SHOWN).map(line).collect();
    if messages.len() > STUCK_SHOWN {
        lines.push(format!("and {} more, which --json lists", messages.len() - STUCK_SHOWN));
    }
    lines
}

/// Each reason once.
fn failing(messages: &[StuckMessage]) -> Vec<String> {
    let reasons = BTreeSet::from_iter(messages.iter().map(|it| it.detail.as_ref().unwrap_or(&it.reason)));
    reasons.into_iter().take(STUCK_SHOWN).cloned().collect()
}

fn parked(ParkedGroup { topic, partition, behind, messages }: &ParkedGroup) -> String {
    let behind = match behind {
        Behind::Key { id: Some(id) } => format!("behind {id}, which has their key"),
        Behind::Key { id: None } => "of a key that moves again".to_owned(),
        Behind::Tenant => "of one tenant, which waits its turn".to_owned(),
        Behind::Class { class } => format!("of class {class}, which waits its turn"),
    };
    let number = partition.map(|number| format!("/{number}")).unwrap_or_default();
    format!("{} in {topic}{number} {behind}", HumanCount(*messages))
}

fn tenant(BusyTenant { name, per_second: rate, parked }: &BusyTenant) -> String {
    format!("{name:?}: {}/s, {} parked", per_second(*rate), HumanCount(*parked))
}

fn level_name(level: Level) -> &'static str {
    match level {
        Level::Green => "green",
        Level::Yellow => "YELLOW",
        Level::Orange => "ORANGE",
        Level::Red => "RED",
    }
}

fn states(pipeline: &PipelineStatus) -> Vec<&'static str> {
    let states = [
        (pipeline.cannot_run, "NOT RUNNING"),
        (pipeline.paused, "PAUSED"),
        (pipeline.engine.mode == Mode::Degraded, "DEGRADED"),
        (pipeline.engine.breaker == BreakerState::Open, "BREAKER OPEN"),
    ];
    states.into_iter().filter_map(|(holds, name)| holds.then_some(name)).collect()
}

fn per_second(rate: f64) -> String {
    if 0.0 < rate && rate < 10.0 { format!("{rate:.1}") } else { HumanCount(rate.round() as u64).to_string() }
}

fn plugin(plugin: &PluginStatus) -> String {
    let digest: String = plugin.digest.chars().take(DIGEST_CHARS).collect();
    let share = plugin.swap.as_ref().and_then(|swap| swap.canary_percent);
    let share = share.map(|percent| format!(", as a canary on {percent}% of the keys")).unwrap_or_default();
    format!("{} {} ({digest}){share}", plugin.role.key(), plugin.name)
}

fn last_canary(pipeline: &PipelineStatus) -> Vec<String> {
    let swaps = || pipeline.plugins.iter().flat_map(|plugin| &plugin.swap);
    let line = |verdict: &weir_engine::control::CanaryVerdict| {
        let is_gone = verdict.promoted && !swaps().any(|swap| swap.id == Some(verdict.id));
        let since = if is_gone { "; that swap is no longer in force" } else { "" };
        format!("{}{since}", super::swap::canary::in_words(verdict))
    };
    pipeline.last_canary.iter().map(line).collect()
}

/// What differs from the file.
fn changes(pipeline: &PipelineStatus) -> Vec<String> {
    let overrides = pipeline.overrides.describe().map(|(key, value)| Some(format!("{key} {value}")));
    let orders = [
        pipeline.paused.then(|| format!("paused, until `weir resume {}`", pipeline.name)),
        pipeline.mode_choice.and_then(|mode| match mode {
            ModeChoice::Normal => Some("mode is held at normal".to_owned()),
            ModeChoice::Degraded => Some("mode is held at degraded".to_owned()),
            ModeChoice::Auto => None,
        }),
        super::backlog::describe(&pipeline.engine.backlog),
    ];
    pipeline.plugins.iter().map(swap).chain(orders).chain(overrides).flatten().collect()
}

fn swap(plugin: &PluginStatus) -> Option<String> {
    let swap = plugin.swap.as_ref()?;
    let mut line =
        format!("{} swapped to {} by {} at {:.0}", plugin.role.key(), plugin.name, swap.by, swap.at);
    if !swap.settings.is_empty() {
        line += &format!(", setting {}", swap.settings.join(" and "));
    }
    line.extend(swap.until.map(|until| format!(", reverts at {until:.0}")));
    line.extend(swap.reason.iter().map(|reason| format!(": {reason}")));
    Some(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str, live: bool, pipelines: Vec<PipelineStatus>) -> HostStatus {
        HostStatus { host: name.to_owned(), live, silent_ms: 75_000, pipelines, ..HostStatus::default() }
    }

    fn pipeline(name: &str, level: Level, lag: u64) -> PipelineStatus {
        PipelineStatus {
            name: name.to_owned(),
            engine: weir_engine::Status { level, lag, ..Default::default() },
            ..PipelineStatus::default()
        }
    }

    #[test]
    fn the_worst_pipeline_comes_first_and_silent_hosts_count_for_nothing() {
        let troubled =
            PipelineStatus { problems: vec!["no answer".into()], ..pipeline("orders", Level::Red, 1000) };
        let hosts = vec![
            host("a", true, vec![pipeline("audit", Level::Green, 0), troubled]),
            host("b", true, vec![pipeline("orders", Level::Green, 200)]),
            host("c", false, vec![pipeline("orders", Level::Green, 30)]),
        ];
        let lines = lines(&FleetStatus { hosts, ..FleetStatus::default() });
        assert_eq!(lines[0], "orders: RED, 1 problem, 1 silent host");
        assert!(lines[1].starts_with("  lag 1,200,"), "{lines:#?}");
        assert!(lines.iter().any(|line| line.ends_with("SILENT for 1m 15s")), "{lines:#?}");
        assert!(lines.contains(&"  PROBLEM  on a: no answer".to_owned()), "{lines:#?}");
    }
}
