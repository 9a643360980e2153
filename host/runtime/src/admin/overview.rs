//! Every pipeline in brief, worst first: the status and the doctor's verdict in one small answer.

use std::{cmp::Reverse, time::Duration};

use axum::{Extension, Json, extract::State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use weir_api::{Examination, FleetStatus, PipelineStatus};
use weir_brokers::Ability;
use weir_core::{BreakerState, Level, Mode};
use weir_engine::control::Overrides;
use weir_insight::{
    GroupFigures,
    doctor::{Action, Cause, Diagnosis},
};

use super::{Shared, error::Answer, history::History, holder::Holder, input::Query};
use crate::{control::Control, insight::doctor};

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
    /// The level is not green.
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
    #[schema(value_type = Option<Object>)]
    action: Option<Action>,
}

#[derive(Serialize, ToSchema)]
struct Detail {
    doctor: Examination,
    /// With this pipeline alone, and the hosts that have it.
    status: FleetStatus,
    /// Absent for the read-only token, and if this host does not run the pipeline.
    controls: Option<Controls>,
}

/// What a command starts from.
#[derive(Serialize, ToSchema)]
struct Controls {
    /// From an override, or else the file.
    in_force: Overrides,
    /// Messages can be read again.
    has_log: bool,
    deferred_return_is_manual: bool,
}

/// Every pipeline in brief, worst first
#[utoipa::path(get, path = "/v1/overview", params(Focus), responses((status = OK, body = Overview)))]
pub async fn overview(
    State(api): Shared,
    Extension(holder): Extension<Holder>,
    Query(Focus { detail }): Query<Focus>,
) -> Answer<Overview> {
    let control = api.control()?;
    let examinations = doctor::examine(&control, None).await?.pipelines;
    let status = holder.censor(control.status.fleet_with_details().await);
    let mut pipelines: Vec<_> = examinations.iter().map(|it| glance(it, &status, &api.history)).collect();
    pipelines.sort_by_key(|it| Reverse((it.level.is_none(), it.level, it.breaker_open, it.needs_attention)));
    let doctor = examinations.into_iter().find(|it| Some(&it.pipeline) == detail.as_ref());
    Ok(Json(Overview {
        host: control.host().to_owned(),
        now_ms: Timestamp::now().as_millisecond(),
        live_hosts: status.hosts.iter().filter(|host| host.live).count(),
        store_problem: status.store_problem.clone(),
        pipelines,
        detail: doctor.map(|doctor| Detail {
            status: only(&doctor.pipeline, status),
            controls: controls(&control, &doctor.pipeline)
                .filter(|_| holder.may_change(Some(&doctor.pipeline)).is_ok()),
            doctor,
        }),
    }))
}

fn controls(control: &Control, name: &str) -> Option<Controls> {
    let pipeline = control.pipelines.get(name).ok()?;
    let (config, steering) = (&pipeline.config, pipeline.steering());
    Some(Controls {
        in_force: Overrides {
            concurrency: Some(steering.concurrency),
            rate: steering.rate,
            priority: steering.priority,
            reorder: Some(steering.reorder),
            fair: steering.fair,
        },
        has_log: config.broker.can(Ability::KeepLog),
        deferred_return_is_manual: config.deferred.manual,
    })
}

fn only(name: &str, mut status: FleetStatus) -> FleetStatus {
    status.hosts.retain_mut(|host| {
        host.pipelines.retain(|pipeline| pipeline.name == name);
        !host.pipelines.is_empty()
    });
    status
}

fn glance(examination: &Examination, status: &FleetStatus, history: &History) -> Glance {
    let (name, diagnosis @ Diagnosis { figures, .. }) = (&examination.pipeline, &examination.diagnosis);
    let hosts = status.hosts.iter().filter(|host| host.live);
    let live: Vec<_> = hosts.flat_map(|host| &host.pipelines).filter(|it| it.name == *name).collect();
    let any = |holds: fn(&PipelineStatus) -> bool| live.iter().copied().any(holds);
    let mut problems: Vec<_> = live.iter().flat_map(|pipeline| pipeline.all_problems()).collect();
    problems.sort();
    problems.dedup();
    let level = (figures.hosts > 0).then_some(diagnosis.level);
    let degraded = any(|pipeline| pipeline.engine.mode == Mode::Degraded);
    let recent = history.series(name, RECENT, TREND_POINTS).unwrap_or_default().samples;
    let findings = diagnosis.findings().map(|finding| TitledFinding {
        cause: finding.cause,
        title: finding.cause.words().to_owned(),
        evidence: finding.evidence.clone(),
        what_to_do: finding.what_to_do.clone(),
        action: finding.action.clone(),
    });
    Glance {
        name: name.clone(),
        level,
        needs_attention: level != Some(Level::Green),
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
