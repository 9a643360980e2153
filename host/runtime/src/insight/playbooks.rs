//! Runs each pipeline's playbook on the fleet's heartbeats.
//!
//! Every host works the advice out for itself. The first live one by name journals it, and adds
//! partitions where that is allowed.

use std::sync::Arc;

use tracing::{debug, info, warn};
use weir_api::{FleetStatus, Intent};
use weir_engine::Guidance;
use weir_insight::{
    Advice,
    doctor::Diagnosis,
    playbook::{Outlook, Reading},
};

use super::{alerts, doctor};
use crate::{
    control::{Control, ManagedPipeline, commands},
    pipeline::AUTOMATIC,
};

/// Runs until it is dropped. Each loop waits for something else, and holds no other up.
pub async fn run(control: &Control) {
    let [mut advice, mut history, mut partitions] = [(); 3].map(|()| control.status.watch());
    let advising = async {
        while let Some(status) = advice.next().await {
            advise(control, &control.pipelines.all(), &status).await;
        }
    };
    let recording = async {
        while history.next().await.is_some() {
            keep_histories(control).await;
        }
    };
    let growing = async {
        while let Some(status) = partitions.next().await {
            add_advised_partitions(control, &status).await;
        }
    };
    tokio::join!(advising, recording, growing);
}

async fn keep_histories(control: &Control) {
    for pipeline in control.pipelines.all().iter().filter(|_| control.fleet().problem().is_none()) {
        match pipeline.adviser.keep_history(control.fleet(), pipeline.name()).await {
            // The capacity reaches the engine with the orders.
            Ok(true) => pipeline.reconcile(),
            Ok(false) => {}
            Err(error) => debug!(pipeline = pipeline.name(), %error, "cannot keep the traffic history"),
        }
    }
}

async fn add_advised_partitions(control: &Control, status: &FleetStatus) {
    for pipeline in control.pipelines.all() {
        let (config, advised) = (&pipeline.config, pipeline.adviser.take_partitions_advice());
        if let Some((advised, most)) = advised.zip(config.playbook.add_partitions_up_to)
            && leads(control, &config.name, status)
            && let Err(error) = add_partitions(control, config, advised.min(most)).await
        {
            let reason = Some(format!("{error:#}"));
            journal_step(control, &config.name, "partitions", "none added".to_owned(), reason).await;
        }
    }
}

async fn advise(control: &Control, pipelines: &[Arc<ManagedPipeline>], status: &FleetStatus) {
    for managed in pipelines {
        let name = &managed.config.name;
        let found = doctor::examination(control, name, status);
        alerts::raise(control, &found, status);
        let diagnosis = &found.diagnosis;
        // Without the store, this host would take its own figures for the group's.
        let Some(reading) = reading(name, status, diagnosis).filter(|_| status.store_problem.is_none())
        else {
            guide(managed, Guidance::default());
            continue;
        };
        let elder =
            status.live_members(name).map(|(_, member)| &member.advice).find(|advice| advice.replicas > 0);
        guide(managed, managed.adviser.observe(&managed.config.playbook, reading, elder));
        let advice = diagnosis.temper(&managed.adviser.advice());
        let before = managed.adviser.give(advice.clone());
        let gist = |advice: &Advice| {
            (advice.level, advice.usual_replicas.map(|_| advice.replicas), advice.partitions)
        };
        let is_only_settling = advice.level == before.level && advice.usual_replicas.is_none();
        if gist(&advice) != gist(&before) && !is_only_settling && leads(control, name, status) {
            let reason = advice.sign.map(|sign| sign.words().to_owned());
            journal_step(control, name, "advice", advice.to_string(), reason).await;
        }
    }
}

fn reading(pipeline: &str, status: &FleetStatus, diagnosis: &Diagnosis) -> Option<Reading> {
    let figures = Some(&diagnosis.figures).filter(|figures| figures.hosts > 0 && figures.partitions > 0)?;
    let members = || status.live_members(pipeline).map(|(_, member)| member);
    Some(Reading {
        lag: members().map(|member| member.engine.source_lag).fold(0, u64::saturating_add),
        oldest_age: members().map(|member| member.engine.pressing_age).max()?,
        produced_per_second: figures.produced_per_second,
        finished_per_second: members().map(|member| member.finished_per_second).sum(),
        succeeded_per_second: figures.succeeded_per_second,
        sla: figures.sla,
        retention: figures.retention,
        hosts: figures.hosts,
        partitions: figures.partitions,
        hosts_share_queues: figures.hosts_share_queues(),
        more_hosts_are_no_help: diagnosis.wants_hosts() == Some(false),
        outlook: Outlook::default(),
    })
}

fn leads(control: &Control, pipeline: &str, status: &FleetStatus) -> bool {
    let first = status.live_members(pipeline).next();
    status.store_problem.is_none() && first.is_some_and(|(host, _)| host.host == control.services.host)
}

async fn journal_step(
    control: &Control,
    pipeline: &str,
    action: &str,
    detail: String,
    reason: Option<String>,
) {
    info!(pipeline, what = detail, reason, "{action}");
    if let Err(error) =
        commands::note(control, pipeline, action, detail, Intent { by: AUTOMATIC.to_owned(), reason }).await
    {
        warn!(pipeline, %error, "the journal lacks this step of the playbook");
    }
}

/// Each topic grows by the same ratio, so that together they have `wanted` at most.
async fn add_partitions(
    control: &Control,
    config: &weir_config::Pipeline,
    wanted: usize,
) -> anyhow::Result<()> {
    let mut counts = Vec::new();
    let topics = crate::pipeline::source_topics(&*control.services.broker, config).await?;
    for topic in &topics {
        counts.extend(
            control.services.broker.describe(topic).await?.map(|info| (topic, info.partitions as usize)),
        );
    }
    let total = counts.iter().map(|(_, count)| count).sum::<usize>().max(1);
    for (topic, count) in counts {
        let grown = count * wanted / total;
        if grown > count {
            control.services.broker.add_partitions(topic, grown).await?;
            let (detail, reason) =
                (format!("{topic} grew from {count} to {grown}"), "the playbook advised it");
            journal_step(control, &config.name, "partitions", detail, Some(reason.to_owned())).await;
        }
    }
    Ok(())
}

/// Wakes the driver only for news.
fn guide(pipeline: &ManagedPipeline, guidance: Guidance) {
    if let Some(driver) = pipeline.driver().filter(|_| pipeline.adviser.is_new_guidance(guidance)) {
        driver.guide(guidance);
    }
}
