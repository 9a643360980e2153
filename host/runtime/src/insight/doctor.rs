//! Gives the doctor what the heartbeats and Prometheus say. Changes nothing.

use std::{collections::BTreeSet, time::Duration};

use weir_api::{
    ControlError, Examination, Examinations, ExaminedHost, FleetStatus, HostStatus, PipelineStatus,
};
use weir_insight::{GroupFigures, HostView, doctor, doctor::BrokerHealth};

use crate::{control::Control, probes::prometheus};

/// A driver takes a reading at least every few seconds; one that has not is stuck, though its host beats.
const STALE_FIGURES: Duration = Duration::from_secs(10);

/// `None` if no live host runs the pipeline.
pub fn group_figures(pipeline: &str, status: &FleetStatus) -> Option<GroupFigures> {
    Some(GroupFigures::of(&views(pipeline, status))).filter(|group| group.hosts > 0)
}

/// One pipeline, or all that the fleet has.
pub async fn examine(control: &Control, only: Option<&str>) -> Result<Examinations, ControlError> {
    let status =
        control.status.fleet_and_own(|status, own| status.figures = own.report().figures.as_ref().clone());
    let (status, (broker, broker_notes)) = tokio::join!(status, broker_health(control));
    let mut names = pipeline_names(&status);
    if let Some(name) = only {
        let Some(found) = names.take(name) else {
            let known = Vec::from_iter(names).join(", ");
            return Err(ControlError::NotFound(format!("no host has a pipeline {name:?}; they run {known}")));
        };
        names = [found].into();
    }
    let examine = |name| {
        let mut examination = examination(name, &status, broker);
        examination.notes.extend(broker_notes.iter().cloned());
        examination
    };
    Ok(Examinations { pipelines: names.into_iter().map(examine).collect() })
}

/// Each pipeline that has a live host, as far as the heartbeats tell.
pub async fn examine_heartbeats(control: &Control) -> Vec<Examination> {
    let status = control.status.fleet().await;
    let all =
        pipeline_names(&status).into_iter().map(|name| examination(name, &status, BrokerHealth::default()));
    all.filter(|examination| examination.diagnosis.figures.hosts > 0).collect()
}

async fn broker_health(control: &Control) -> (BrokerHealth, Vec<String>) {
    let Some(url) = &control.services.prometheus_url else { return Default::default() };
    let (url, config) = (url.borrow().clone(), &control.services.broker_queries);
    let ask = async |key: &str, query: &Option<String>| match query {
        None => Ok(None),
        Some(query) => match prometheus::query(&url.0, query).await {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(format!("prometheus.{key} gave no value: {error:#}")),
        },
    };
    let answers = tokio::join!(
        ask("broker_latency", &config.broker_latency),
        ask("commit_failures", &config.commit_failures),
        ask("broker_disk", &config.broker_disk),
    );
    let mut notes = Vec::new();
    let [latency_seconds, commit_failures, disk_use] =
        <[_; 3]>::from(answers).map(|answer| answer.map_err(|note| notes.push(note)).ok().flatten());
    (BrokerHealth { latency_seconds, commit_failures, disk_use }, notes)
}

fn pipeline_names(status: &FleetStatus) -> BTreeSet<&str> {
    status.hosts.iter().flat_map(|host| &host.pipelines).map(|pipeline| pipeline.name.as_str()).collect()
}

fn views(name: &str, status: &FleetStatus) -> Vec<HostView> {
    let view = |(host, pipeline): (&HostStatus, &PipelineStatus)| {
        let silence = Duration::from_millis(host.silent_ms.saturating_add(pipeline.figures_age_ms));
        let is_stuck = Duration::from_millis(pipeline.figures_age_ms) >= STALE_FIGURES;
        HostView {
            name: host.host.clone(),
            silent: (!host.live || is_stuck).then_some(silence),
            figures: pipeline.figures.clone(),
            paused: pipeline.paused,
            status: pipeline.engine.clone(),
            concurrency: pipeline.concurrency,
            affordable_calls: pipeline.instances.held_to,
        }
    };
    status.members(name).map(view).collect()
}

pub(super) fn examination(name: &str, status: &FleetStatus, broker: BrokerHealth) -> Examination {
    let live = || status.live_members(name);
    // A host that has just come knows least.
    let advice = live().map(|(_, pipeline)| &pipeline.advice);
    let advice =
        advice.max_by_key(|advice| (advice.scaled_out_recently, advice.level, advice.replicas)).cloned();
    let views = views(name, status);
    let diagnosis = doctor::diagnose(name, &views, &advice.clone().unwrap_or_default(), broker);

    let mut notes: Vec<_> = status
        .store_problem
        .iter()
        .map(|why| format!("only this host is seen, for want of the store: {why}"))
        .collect();
    let owned = live().map(|(_, pipeline)| pipeline.engine.partitions).fold(0, usize::saturating_add);
    if owned < diagnosis.figures.partitions {
        notes.push(format!(
            "the figures cover {owned} of {} partitions: the rest are changing hands, or their hosts are silent \
             or use another store",
            diagnosis.figures.partitions
        ));
    }
    for (host, pipeline) in live() {
        notes.extend(pipeline.all_problems().iter().map(|problem| format!("on {}: {problem}", host.host)));
    }
    let examined =
        |view: HostView| ExaminedHost { host: view.name, live: view.silent.is_none(), figures: view.figures };
    Examination {
        pipeline: name.to_owned(),
        diagnosis,
        advice,
        hosts: views.into_iter().map(examined).collect(),
        notes,
    }
}
