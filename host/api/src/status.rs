//! The status, as the admin API and the heartbeats carry it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;
use weir_core::Level;
use weir_engine::{
    BusyTenant, Status,
    control::{CanaryVerdict, ModeChoice, Overrides, Role},
};
use weir_insight::doctor::{Diagnosis, Finding};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct FleetStatus {
    pub hosts: Vec<HostStatus>,
    /// Why the store is out of reach, in which case only the answering host is listed.
    pub store_problem: Option<String>,
    /// By pipeline.
    #[serde(default)]
    pub diagnoses: BTreeMap<String, Verdict>,
}

/// The doctor's diagnosis of a whole group, in brief.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Verdict {
    #[serde(flatten)]
    #[schema(value_type = Object)]
    pub finding: Finding,
    #[schema(value_type = Vec<Object>)]
    pub also: Vec<Finding>,
    #[schema(value_type = String)]
    pub level: Level,
    /// Null while it is unknown. The hosts' own figures are then old, or cover only a part.
    pub lag: Option<u64>,
}

impl From<Diagnosis> for Verdict {
    fn from(Diagnosis { finding, also, level, figures, .. }: Diagnosis) -> Self {
        Self { finding, also, level, lag: figures.lag }
    }
}

impl FleetStatus {
    /// The hosts that have this pipeline, in the order of their names.
    pub fn members(&self, name: &str) -> impl Iterator<Item = (&HostStatus, &PipelineStatus)> {
        self.hosts
            .iter()
            .filter_map(move |host| Some((host, host.pipelines.iter().find(|it| it.name == name)?)))
    }

    pub fn live_members(&self, name: &str) -> impl Iterator<Item = (&HostStatus, &PipelineStatus)> {
        self.members(name).filter(|(host, _)| host.live)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct HostStatus {
    pub host: String,
    pub version: String,
    /// Since its last heartbeat.
    pub silent_ms: u64,
    /// False once it has missed its heartbeats; its figures are then old.
    pub live: bool,
    pub pipelines: Vec<PipelineStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PipelineStatus {
    pub name: String,
    pub group: String,
    pub topics: Vec<String>,
    #[serde(flatten)]
    pub engine: Status,
    /// The level that policies see. `level` is also raised by what the doctor finds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub pressure_level: Option<Level>,
    pub sla_ms: u64,
    /// `None` is auto.
    #[serde(rename = "mode_lever")]
    pub mode_choice: Option<ModeChoice>,
    pub paused: bool,
    pub concurrency: usize,
    pub finished_per_second: f64,
    /// The monitor's, with the partitions that lag most.
    #[schema(value_type = Object)]
    pub figures: weir_engine::monitor::HostFigures,
    pub figures_age_ms: u64,
    /// How often this host has gained or lost partitions.
    pub rebalances: u64,
    pub plugins: Vec<PluginStatus>,
    /// How the latest canary that has ended did so.
    pub last_canary: Option<CanaryVerdict>,
    pub instances: InstanceStatus,
    pub overrides: Overrides,
    pub stuck: Vec<StuckMessage>,
    /// In place of `stuck` while nothing succeeds, since then no one message is at fault.
    pub failing: Vec<StuckMessage>,
    /// Under `fair`. Only on request, and only from the host that answers, since their names are content.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub busiest_tenants: Vec<BusyTenant>,
    /// Messages that would be dead letters if anything succeeded, or an operator accepted them.
    pub all_failing: usize,
    /// What is wrong now, in words.
    pub problems: Vec<String>,
    /// The version of the desired state that this host has acted on.
    #[serde(rename = "levers_version")]
    pub desired_version: u64,
    /// Why what runs is not what was ordered.
    #[serde(rename = "levers_problem")]
    pub desired_problem: Option<String>,
    /// It runs nothing, since it does not know its orders or cannot load its handler.
    pub cannot_run: bool,
    pub waits_for_orders: bool,
    /// This host has commands in force that the store has yet to take.
    pub only_here: bool,
    /// It has never read the store, and an operator told it to run by its file.
    pub runs_without_store: bool,
    /// For the whole group, as this host works it out.
    #[schema(value_type = Object)]
    pub advice: weir_insight::Advice,
    /// What the webhook has been told, on a host that has one. Only hosts read it, and its shape may change.
    #[schema(value_type = Option<Object>)]
    pub alerts: Option<weir_insight::alerts::Standing>,
}

impl PipelineStatus {
    /// With what keeps the orders from holding.
    pub fn all_problems(&self) -> Vec<String> {
        let alone = "changed on this host alone, until the store takes the change for the whole fleet";
        let blind =
            "runs by its file on an operator's order, and knows of no pause or swap until it reads the store";
        let mut problems = self.problems.clone();
        problems.extend(self.desired_problem.clone().filter(|problem| !self.problems.contains(problem)));
        problems.extend(self.only_here.then(|| alone.to_owned()));
        problems.extend(self.runs_without_store.then(|| blind.to_owned()));
        problems
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PluginStatus {
    pub role: Role,
    pub name: String,
    pub digest: String,
    /// Present when what runs differs from the file.
    pub swap: Option<SwapStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SwapStatus {
    /// A host of 0.1.0 gives none.
    #[schema(value_type = Option<String>)]
    pub id: Option<Uuid>,
    pub by: String,
    pub reason: Option<String>,
    #[schema(value_type = String)]
    pub at: Timestamp,
    #[schema(value_type = Option<String>)]
    pub until: Option<Timestamp>,
    /// The keys of the settings that it overrides.
    pub settings: Vec<String>,
    /// While it is a canary, the share of keys that it gets. The plugin that it may replace is listed too.
    pub canary_percent: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StuckMessage {
    pub id: String,
    /// Where it was read, which may be a side topic.
    pub topic: String,
    pub partition: Option<i32>,
    pub offset: i64,
    pub attempts: u32,
    /// The reason's class.
    pub reason: String,
    /// Later messages of its key that are parked.
    #[serde(default)]
    pub parked: u64,
    /// The whole reason, which may quote the message. Only on request, and only from the host that answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// Of all the pipeline's plugins on one host.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct InstanceStatus {
    pub count: usize,
    pub bytes: usize,
    pub budget_bytes: usize,
    /// The most calls at once that the budget affords, if that is below `concurrency`.
    pub held_to: Option<usize>,
}
