//! The status, as the admin API and the heartbeats carry it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::Status;

use crate::commands::{ModeChoice, Overrides, Role};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct FleetStatus {
    pub hosts: Vec<HostStatus>,
    /// Why the store is out of reach, in which case only the answering host is listed.
    pub store_problem: Option<String>,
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
    pub sla_ms: u64,
    /// `None` is auto.
    pub mode_lever: Option<ModeChoice>,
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
    pub instances: InstanceStatus,
    pub overrides: Overrides,
    pub stuck: Vec<StuckMessage>,
    /// Messages that would be dead letters if anything succeeded, or an operator accepted them.
    pub all_failing: usize,
    /// What is wrong now, in words.
    pub problems: Vec<String>,
    /// The version of the stored levers that this host has acted on.
    pub levers_version: u64,
    /// Why what runs is not what the levers say.
    pub levers_problem: Option<String>,
    /// It was changed on this host alone, while the store was out of reach.
    pub only_here: bool,
    /// For the whole group, as this host works it out.
    #[schema(value_type = Object)]
    pub advice: weir_insight::Advice,
    /// What the webhook has been told, on a host that has one. Only hosts read it, and its shape may change.
    #[schema(value_type = Option<Object>)]
    pub alerts: Option<weir_insight::alerts::Standing>,
}

impl PipelineStatus {
    /// With what keeps the levers from holding.
    pub fn all_problems(&self) -> Vec<String> {
        let alone = "changed on this host alone, while the store was out of reach";
        let mut problems = self.problems.clone();
        problems.extend(self.levers_problem.clone().filter(|problem| !self.problems.contains(problem)));
        problems.extend(self.only_here.then(|| alone.to_owned()));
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
    pub by: String,
    pub reason: Option<String>,
    #[schema(value_type = String)]
    pub at: Timestamp,
    #[schema(value_type = Option<String>)]
    pub until: Option<Timestamp>,
    /// The keys of the settings that it overrides.
    pub settings: Vec<String>,
    /// While it is on trial, the share of keys that it gets. The plugin that it may replace is listed too.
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
