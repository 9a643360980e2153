//! The gauges of a whole consumer group, which every host works out from the heartbeats.

use std::collections::BTreeSet;

use weir_engine::monitor::Flow;

use super::catalogue::{Catalogue, by, each, spelling, stages};

pub fn define(all: &Catalogue) {
    backlog(all);
    rates(all);
    advice(all);
}

fn backlog(all: &Catalogue) {
    all.group("weir_lag_messages", "Unfinished messages; absent while that is unknown", |it| {
        it.diagnosis.figures.lag
    });
    all.group("weir_ready_messages", "Of a queue's messages, those still in the broker", |it| {
        it.diagnosis.figures.queues.map(|queues| queues.ready)
    });
    all.group("weir_unacknowledged_messages", "Of a queue's messages, those that hosts hold", |it| {
        it.diagnosis.figures.queues.map(|queues| queues.unacknowledged)
    });
    all.group("weir_oldest_age_seconds", "The age of the oldest unfinished message", |it| {
        it.diagnosis.figures.oldest_age
    });
    all.group("weir_catch_up_seconds", "Until the backlog is gone; absent if it never clears", |it| {
        it.diagnosis.figures.catch_up
    });
    all.group("weir_sla_seconds", "How long a message may wait", |it| it.diagnosis.figures.sla);
    all.group("weir_retention_seconds", "The shortest retention of the topics", |it| {
        it.diagnosis.figures.retention
    });
    all.group("weir_retention_used_ratio", "The backlog's share of a partition's retention by size", |it| {
        it.diagnosis.figures.retention_bytes_used
    });
    all.group("weir_hosts", "Live hosts", |it| it.diagnosis.figures.hosts);
    all.group("weir_partitions", "Partitions of the source topics", |it| it.diagnosis.figures.partitions);
}

fn rates(all: &Catalogue) {
    all.group("weir_message_rate", "Messages a second at each stage, over ten seconds", |it| {
        let figures = &it.diagnosis.figures;
        stages(&Flow {
            produced_per_second: figures.produced_per_second,
            fetched_per_second: figures.fetched_per_second,
            succeeded_per_second: figures.succeeded_per_second,
            failed_per_second: figures.failed_per_second,
            finished_per_second: figures.finished_per_second,
            ..Flow::default()
        })
    });
    all.group("weir_diverted_rate", "Messages a second that do not simply succeed, over ten seconds", |it| {
        let rates = &it.diagnosis.figures.diversions;
        each(
            "result",
            [
                ("dead_letter", rates.dead_letters_per_second),
                ("dropped", rates.dropped_per_second),
                ("deferred", rates.deferred_per_second),
                ("degraded", rates.degraded_per_second),
                ("filtered", rates.filtered_per_second),
                ("parked", rates.parked_per_second),
            ],
        )
    });
    all.group("weir_drain_rate", "Messages a second by which the lag falls", |it| {
        it.diagnosis.figures.net_drain_per_second
    });
    all.group("weir_usual_produced_rate", "Messages a second that come while there is no backlog", |it| {
        it.diagnosis.figures.usual_produced_per_second
    });
    all.group("weir_forecast_rate", "Messages a second that will come in the next five minutes", |it| {
        it.advice.as_ref()?.forecast_per_second
    });
}

fn advice(all: &Catalogue) {
    all.group("weir_level", "0 is green, 1 yellow, 2 orange and 3 red", |it| it.diagnosis.level as u64);
    all.group("weir_diagnosis", "1 for the cause that the doctor names", |it| {
        by("cause", spelling(it.diagnosis.finding.cause), true)
    });
    all.group("weir_finding", "1 for that cause, and for each other that fits", |it| {
        let causes = BTreeSet::from_iter(it.diagnosis.findings().map(|finding| finding.cause));
        Vec::from_iter(causes.into_iter().map(|cause| by("cause", spelling(cause), true)))
    });
    all.group("weir_downstream_is_limit", "1 while more calls at once would not help", |it| {
        it.diagnosis.figures.downstream_is_limit
    });
    all.group("weir_baseline_lag_messages", "The usual lag at this time of day", |it| {
        it.advice.as_ref()?.baseline_lag
    });
    all.group("weir_advised_replicas", "How many hosts the group should have", |it| {
        Some(it.advice.as_ref()?.replicas).filter(|replicas| *replicas > 0)
    });
    all.group(
        "weir_advised_partitions",
        "How many partitions the topics should have, from orange on",
        |it| it.advice.as_ref()?.partitions,
    );
    all.group(
        "weir_producer_hold_rate",
        "Messages a second to hold producers to, while the backlog keeps growing",
        |it| it.diagnosis.outlook.as_ref()?.hold_producers_to,
    );
}
