//! Gives the doctor what the heartbeats and Prometheus say. Changes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use weir_api::{
    ControlError, Examination, Examinations, ExaminedHost, FleetStatus, HostStatus, PipelineStatus,
};
use weir_core::Level;
use weir_engine::control::Role;
use weir_insight::{GroupFigures, HostView, doctor};

use crate::control::Control;

/// A driver takes a reading at least every few seconds; one that has not is stuck, though its host beats.
const STALE_FIGURES: Duration = Duration::from_secs(10);

pub fn group_figures(pipeline: &str, status: &FleetStatus) -> GroupFigures {
    GroupFigures::of(&views(pipeline, status))
}

/// One pipeline, or all that the fleet has.
pub async fn examine(control: &Control, only: Option<&str>) -> Result<Examinations, ControlError> {
    let status =
        control.status.fleet_and_own(|status, own| status.figures = own.report().figures.as_ref().clone());
    let (status, ()) = tokio::join!(status, control.broker_watch.refresh(&control.services));
    let mut names = pipeline_names(&status);
    if let Some(name) = only {
        let Some(found) = names.take(name) else {
            let known = Vec::from_iter(names).join(", ");
            return Err(ControlError::NotFound(format!("no host has a pipeline {name:?}; they run {known}")));
        };
        names = [found].into();
    }
    Ok(Examinations {
        pipelines: names.into_iter().map(|name| examination(control, name, &status)).collect(),
    })
}

/// Each pipeline that has a live host, as far as the heartbeats tell.
pub async fn examine_heartbeats(control: &Control) -> Vec<Examination> {
    let status = control.status.fleet().await;
    let all = pipeline_names(&status).into_iter().map(|name| examination(control, name, &status));
    all.filter(|examination| examination.diagnosis.figures.hosts > 0).collect()
}

/// Makes the hosts' own words agree with each pipeline's diagnosis, for those who ask for the status.
pub fn annotate(control: &Control, mut status: FleetStatus) -> FleetStatus {
    let diagnose = |name: &str| (name.to_owned(), examination(control, name, &status).diagnosis);
    let diagnoses = BTreeMap::from_iter(pipeline_names(&status).into_iter().map(diagnose));
    for pipeline in status.hosts.iter_mut().flat_map(|host| &mut host.pipelines) {
        let Some(diagnosis) = diagnoses.get(&pipeline.name) else { continue };
        let (engine, open) = (&mut pipeline.engine, pipeline.figures.open_transaction.as_ref());
        pipeline.pressure_level = Some(engine.level);
        engine.level =
            diagnosis.findings().map(|finding| finding.cause.level()).fold(engine.level, Level::max);
        engine.lag = engine.lag.saturating_add(open.map_or(0, |open| open.withheld));
        pipeline.advice = diagnosis.temper(&pipeline.advice);
    }
    status.diagnoses = diagnoses.into_iter().map(|(name, diagnosis)| (name, diagnosis.into())).collect();
    status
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
            swap: pipeline.plugins.iter().filter(|plugin| plugin.role == Role::Handler).find_map(|plugin| {
                let swap = plugin.swap.as_ref().filter(|swap| swap.canary_percent.is_none())?;
                Some(format!("{} by {} at {:.0}", plugin.name, swap.by, swap.at))
            }),
            problems: pipeline.all_problems(),
            cannot_run: pipeline.cannot_run,
            knows_orders: !pipeline.waits_for_orders,
        }
    };
    status.members(name).map(view).collect()
}

pub(super) fn examination(control: &Control, name: &str, status: &FleetStatus) -> Examination {
    let (broker, broker_notes) = control.broker_watch.latest();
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
        .chain(broker_notes)
        .collect();
    let owned = live().map(|(_, pipeline)| pipeline.engine.partitions).fold(0, usize::saturating_add);
    if owned < diagnosis.figures.partitions && diagnosis.figures.lag.is_some() {
        notes.push(format!(
            "the figures cover {owned} of {} partitions: the rest are changing hands, or their hosts are silent \
             or use another store",
            diagnosis.figures.partitions
        ));
    }
    for (host, pipeline) in live() {
        let evidence = || diagnosis.findings().flat_map(|finding| &finding.evidence);
        // A problem ends in its cause, which a finding may quote alone.
        let is_told = |problem: &str| {
            let cause = problem.split_once(": ").map_or(problem, |(_, cause)| cause);
            evidence().any(|line| line.contains(&host.host) && line.contains(cause))
        };
        let untold = pipeline.all_problems().into_iter().filter(|problem| !is_told(problem));
        notes.extend(untold.map(|problem| format!("on {}: {problem}", host.host)));
    }
    let examined =
        |view: HostView| ExaminedHost { host: view.name, live: view.silent.is_none(), figures: view.figures };
    Examination {
        pipeline: name.to_owned(),
        advice: advice.map(|advice| diagnosis.temper(&advice)),
        diagnosis,
        hosts: views.into_iter().map(examined).collect(),
        notes,
    }
}
