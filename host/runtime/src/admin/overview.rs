//! Every pipeline in brief, worst first: the status and the doctor's verdict in one small answer.

use std::{cmp::Reverse, time::Duration};

use axum::{Json, extract::State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use weir_api::{Examination, FleetStatus, PipelineStatus};
use weir_core::{BreakerState, Level, Mode};
use weir_insight::{
    GroupFigures,
    doctor::{Cause, Diagnosis},
};

use super::{Shared, error::Answer, history::History, input::Query};
use crate::insight::doctor;

const RECENT: Duration = Duration::from_mins(5);
const TREND_POINTS: i64 = 50;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Focus {
    /// A pipeline to give in full as well.
    detail: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Overview {
    /// The answering host, and its clock in Unix milliseconds.
    host: String,
    now_ms: i64,
    live_hosts: usize,
    store_problem: Option<String>,
    /// Worst first, and then by name.
    pipelines: Vec<Glance>,
    /// Absent unless it was asked for, and some host has that pipeline.
    detail: Option<Detail>,
}

/// A silent host's figures count towards nothing here.
#[derive(Serialize, ToSchema)]
struct Glance {
    name: String,
    /// Absent without a live host.
    #[schema(value_type = Option<String>)]
    level: Option<Level>,
    /// The level is raised, the doctor has found a cause, or a host is degraded or reports a problem.
    needs_attention: bool,
    /// The doctor's, gravest first.
    findings: Vec<TitledFinding>,
    #[schema(value_type = Object)]
    figures: GroupFigures,
    paused: bool,
    degraded: bool,
    breaker_open: bool,
    swapped: bool,
    silent_hosts: usize,
    problems: Vec<String>,
    /// These two cover the last five minutes.
    recent_dead_letters: u64,
    recent_lag: Vec<u64>,
}

#[derive(Serialize, ToSchema)]
struct TitledFinding {
    #[schema(value_type = String)]
    cause: Cause,
    title: String,
    evidence: Vec<String>,
    what_to_do: String,
}

#[derive(Serialize, ToSchema)]
struct Detail {
    doctor: Examination,
    /// With this pipeline alone, and the hosts that have it.
    status: FleetStatus,
}

/// Every pipeline in brief, worst first
#[utoipa::path(get, path = "/v1/overview", params(Focus), responses((status = OK, body = Overview)))]
pub async fn overview(State(api): Shared, Query(Focus { detail }): Query<Focus>) -> Answer<Overview> {
    let control = api.control()?;
    let examinations = doctor::examine(&control, None).await?.pipelines;
    let status = control.status.fleet().await;
    let mut pipelines: Vec<_> = examinations.iter().map(|it| glance(it, &status, &api.history)).collect();
    pipelines.sort_by_key(|it| Reverse((it.level.is_none(), it.level, it.breaker_open, it.needs_attention)));
    let doctor = examinations.into_iter().find(|it| Some(&it.pipeline) == detail.as_ref());
    Ok(Json(Overview {
        host: control.host().to_owned(),
        now_ms: Timestamp::now().as_millisecond(),
        live_hosts: status.hosts.iter().filter(|host| host.live).count(),
        store_problem: status.store_problem.clone(),
        pipelines,
        detail: doctor.map(|doctor| Detail { status: only(&doctor.pipeline, status), doctor }),
    }))
}

fn only(name: &str, mut status: FleetStatus) -> FleetStatus {
    status.hosts.retain_mut(|host| {
        host.pipelines.retain(|pipeline| pipeline.name == name);
        !host.pipelines.is_empty()
    });
    status
}

fn glance(examination: &Examination, status: &FleetStatus, history: &History) -> Glance {
    let (name, Diagnosis { finding, also, figures, .. }) = (&examination.pipeline, &examination.diagnosis);
    let hosts = status.hosts.iter().filter(|host| host.live);
    let live: Vec<_> = hosts.flat_map(|host| &host.pipelines).filter(|it| it.name == *name).collect();
    let any = |holds: fn(&PipelineStatus) -> bool| live.iter().copied().any(holds);
    let mut problems: Vec<_> = live.iter().flat_map(|pipeline| pipeline.all_problems()).collect();
    problems.sort();
    problems.dedup();
    let level = live.iter().map(|pipeline| pipeline.engine.level).max();
    let degraded = any(|pipeline| pipeline.engine.mode == Mode::Degraded);
    let recent = history.series(name, RECENT, TREND_POINTS).unwrap_or_default().samples;
    let findings = [finding].into_iter().chain(also).map(|finding| TitledFinding {
        cause: finding.cause,
        title: finding.cause.words().to_owned(),
        evidence: finding.evidence.clone(),
        what_to_do: finding.what_to_do.clone(),
    });
    Glance {
        name: name.clone(),
        level,
        needs_attention: level != Some(Level::Green)
            || !matches!(finding.cause, Cause::Healthy | Cause::Measuring)
            || degraded
            || !problems.is_empty(),
        findings: findings.collect(),
        figures: figures.clone(),
        paused: any(|pipeline| pipeline.paused),
        degraded,
        breaker_open: any(|pipeline| pipeline.engine.breaker == BreakerState::Open),
        swapped: any(|pipeline| pipeline.plugins.iter().any(|plugin| plugin.swap.is_some())),
        silent_hosts: examination.hosts.iter().filter(|host| !host.live).count(),
        problems,
        recent_dead_letters: recent.iter().map(|sample| sample.dead_letters).fold(0, u64::saturating_add),
        recent_lag: recent.iter().map(|sample| sample.lag).collect(),
    }
}
