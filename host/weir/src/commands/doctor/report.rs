//! The doctor's report for a person: the cause first, then what to do, then the figures.

use std::{cmp::Reverse, time::Duration};

use weir_api::Examination;
use weir_config::durations;
use weir_engine::monitor::Quantiles;
use weir_insight::{
    Advice, GroupFigures,
    doctor::{Diagnosis, Finding, Outlook},
};

use crate::{terminal::table, time};

const PARTITIONS_SHOWN: usize = 10;

pub fn lines(examination: &Examination) -> Vec<String> {
    let Diagnosis { finding, also, level, figures, outlook, suggested } = &examination.diagnosis;
    let mut lines = explain(finding);
    for other in also {
        lines.push(labelled("also", other.cause.words()));
        lines.extend(explain(other));
    }
    lines.extend(outlook.iter().map(|outlook| labelled("outlook", prospects(outlook, figures))));
    lines.extend(figures.retention_bytes_used.filter(|used| *used >= 0.01).map(|used| {
        let share = used * 100.0;
        labelled(
            "retention",
            format!("a partition's backlog takes about {share:.0}% of its `retention.bytes`"),
        )
    }));
    lines.extend(suggested.iter().map(|it| {
        let pool = if it.held_by_sql_pool { " (more would wait for the SQL pool)" } else { "" };
        let (calls, window) = (it.concurrency, it.window_messages);
        labelled(
            "suggested",
            format!("for each host, concurrency {calls}{pool} and a window of {window} messages, at least"),
        )
    }));
    lines.push(labelled("level", level.to_string()));
    let playbook = examination.advice.iter().map(|advice| playbook(advice, figures.hosts));
    lines.extend(playbook.filter(|words| !words.is_empty()).map(|words| labelled("playbook", words)));
    if figures.hosts > 0 && figures.lag.is_some() {
        lines.extend(totals(figures));
        lines.extend(partitions(examination));
    } else if figures.lag.is_none() {
        lines.push(labelled("lag", "unknown"));
    }
    lines.extend(examination.notes.iter().map(|note| labelled("note", note)));
    let headline = format!("{}: {}", examination.pipeline, finding.cause.words());
    [headline].into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect()
}

fn labelled(label: &str, text: impl AsRef<str>) -> String {
    format!("{label:<10} {}", text.as_ref())
}

fn span(duration: Duration) -> String {
    time::span(durations::millis(duration))
}

fn explain(finding: &Finding) -> Vec<String> {
    let evidence = finding.evidence.iter().map(|line| labelled("evidence", line));
    evidence.chain([labelled("to do", &finding.what_to_do)]).collect()
}

fn prospects(outlook: &Outlook, figures: &GroupFigures) -> String {
    let hold = outlook.hold_producers_to.filter(|rate| *rate > 0.0);
    let hold = hold.map(|rate| format!("; hold producers to {rate:.1}/s")).unwrap_or_default();
    let Some(catch_up) = figures.catch_up else {
        let loss = figures.retention.map(|time| format!("; retention deletes what waits for {}", span(time)));
        return format!("at these rates the backlog never clears{hold}{}", loss.unwrap_or_default());
    };
    let verdict = |fits| if fits { "within" } else { "PAST" };
    let retention = figures
        .retention
        .map(|time| format!(", {} the retention of {}", verdict(outlook.within_retention), span(time)));
    let (time, sla) = (span(catch_up), span(figures.sla));
    format!(
        "catches up in {time}: {} the SLA of {sla}{}{hold}",
        verdict(outlook.within_sla),
        retention.unwrap_or_default()
    )
}

fn playbook(advice: &Advice, hosts: usize) -> String {
    let abnormal = if advice.abnormal { ", so this lag is abnormal" } else { "" };
    let parts = [
        advice.sign.map(|sign| sign.words().to_owned()),
        (advice.replicas > 0 && advice.replicas != hosts)
            .then(|| format!("advised replicas: {}", advice.replicas)),
        advice.partitions.map(|count| format!("advised partitions: {count}")),
        advice.baseline_lag.map(|lag| format!("the baseline lag is {lag}{abnormal}")),
        advice.forecast_per_second.map(|rate| format!("{rate:.1}/s are forecast")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("; ")
}

fn quantiles(quantiles: Quantiles) -> String {
    format!("{:.1}/{:.1}", quantiles.p95_ms, quantiles.p99_ms)
}

fn totals(group: &GroupFigures) -> [String; 3] {
    let rates = format!(
        "produced {:.1}, fetched {:.1}, succeeded {:.1}, failed {:.1}, net drain {:.1}",
        group.produced_per_second,
        group.fetched_per_second,
        group.succeeded_per_second,
        group.failed_per_second,
        group.net_drain_per_second
    );
    let diverted = [
        ("dead letters", group.diversions.dead_letters_per_second),
        ("dropped", group.diversions.dropped_per_second),
        ("deferred", group.diversions.deferred_per_second),
        ("parked", group.diversions.parked_per_second),
        ("filtered", group.diversions.filtered_per_second),
    ];
    let diverted = diverted.into_iter().filter(|(_, rate)| *rate > 0.0);
    let rates = diverted.fold(rates, |rates, (name, rate)| format!("{rates}, {name} {rate:.1}"));
    let (lag, age, window) =
        (group.lag.unwrap_or_default(), span(group.oldest_age), group.window_use * 100.0);
    let places =
        group.queues.map(|it| format!(" ({} ready, {} unacknowledged)", it.ready, it.unacknowledged));
    let places = places.unwrap_or_default();
    let pool = group.sql_pool_wait_ms.map(|wait| format!(", SQL pool wait {wait:.1} ms")).unwrap_or_default();
    let (handler, downstream) = (quantiles(group.handler), quantiles(group.downstream));
    [
        labelled("per second", rates),
        labelled(
            "lag",
            format!("{lag} unfinished{places}, the oldest for {age}; {window:.0}% of the window is in use"),
        ),
        labelled("p95/p99", format!("handler {handler} ms, downstream {downstream} ms{pool}")),
    ]
}

fn partitions(examination: &Examination) -> Vec<String> {
    let live = examination.hosts.iter().filter(|host| host.live);
    let all =
        live.flat_map(|host| host.figures.partitions.iter().map(move |partition| (&host.host, partition)));
    let mut worst: Vec<_> = all.collect();
    worst.sort_by_key(|(_, partition)| Reverse(partition.flow.lag));
    let rows = worst.iter().take(PARTITIONS_SHOWN).map(|(host, it)| {
        [
            it.partition.map_or_else(|| it.topic.clone(), |number| format!("{}/{number}", it.topic)),
            (*host).clone(),
            it.flow.lag.to_string(),
            span(it.flow.oldest_age),
            format!("{:.1}", it.flow.produced_per_second),
            format!("{:.1}", it.flow.succeeded_per_second),
            format!("{:.1}", it.flow.failed_per_second),
            quantiles(it.handler),
            it.catch_up.map_or_else(|| "never".to_owned(), span),
        ]
    });
    let heading =
        ["PARTITION", "HOST", "LAG", "OLDEST", "IN/S", "DONE/S", "FAILED/S", "P95/P99 MS", "CATCH-UP"];
    let more = (worst.len() > PARTITIONS_SHOWN).then(|| "--json lists more partitions".to_owned());
    table(heading, rows).into_iter().chain(more).collect()
}
