//! What operators ask of a host, and how that went: the bodies of the admin API's levers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use weir_core::{Priority, PriorityRule};

/// Who asks, and why. Both go into the journal.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Intent {
    pub by: String,
    #[serde(default)]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Handler,
    DegradedHandler,
    Policy,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Handler, Self::DegradedHandler, Self::Policy];

    /// Its key in the configuration.
    pub fn key(self) -> &'static str {
        match self {
            Self::Handler => "handler",
            Self::DegradedHandler => "degraded_handler",
            Self::Policy => "policy",
        }
    }
}

/// The plugin's bytes travel beside this. Without them, the running plugin gets new settings.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SwapRequest {
    pub role: Role,
    /// The file's name, for the status and the journal.
    #[serde(default)]
    pub name: Option<String>,
    /// Laid over the pipeline's settings, for this plugin alone. A dot in a key steps into a table.
    #[serde(default)]
    pub settings: BTreeMap<String, Value>,
    #[serde(default)]
    pub canary: Option<CanaryRequest>,
    /// Revert by itself after this long.
    #[serde(default)]
    pub for_ms: Option<u64>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CanaryRequest {
    /// The share of keys: above 0, below 100.
    pub percent: f64,
    /// How many outcomes one host must see before it promotes the plugin.
    pub outcomes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ModeChoice {
    Normal,
    Degraded,
    /// Degraded while the pressure level is red.
    Auto,
}

/// Values that stand in for the file's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    pub concurrency: Option<usize>,
    /// Messages a second, for the whole fleet.
    pub rate: Option<f64>,
    #[schema(value_type = Option<Object>)]
    pub priority: Option<PriorityRule>,
    pub reorder: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum OverrideKey {
    Concurrency,
    Rate,
    Priority,
    Reorder,
}

/// Every lever but the swap.
#[derive(Clone, Debug)]
pub enum Lever {
    Pause,
    Resume,
    /// Lets what has been deferred so far come back, where `deferred.return` is manual.
    ReleaseDeferred,
    Mode(ModeChoice),
    /// `reset` goes back to the file's values.
    Set {
        values: Overrides,
        reset: Vec<OverrideKey>,
    },
    /// Lets messages that all fail become dead letters, though nothing shows that the downstream works.
    Accept,
    /// Undoes the latest swap, or the latest of one role.
    Rollback(Option<Role>),
    Skip(SkipTarget),
}

/// One of the messages that the status lists as stuck.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SkipTarget {
    Id(String),
    Position { topic: Option<String>, partition: i32, offset: i64 },
}

/// The answer to a lever or a swap.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub summary: String,
    /// Why the change holds on this host alone, if it does.
    pub only_here: Option<String>,
    /// Every live host with this pipeline. Empty for a dry run.
    pub hosts: Vec<HostResult>,
    pub warnings: Vec<String>,
    /// What a policy would decide for the messages that this host holds or just received: class, then decision.
    pub decisions: Option<BTreeMap<String, BTreeMap<String, u64>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostResult {
    pub host: String,
    /// Why the host has not followed, if it has not.
    pub problem: Option<String>,
}

/// Why a request changed nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ControlError {
    #[error("{0}")]
    NotFound(String),
    /// The request is wrong, or its plugin is.
    #[error("{0}")]
    Refused(String),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DropRequest {
    pub older_than_ms: u64,
    /// Of important, normal and background.
    #[schema(value_type = Vec<String>)]
    pub classes: Vec<Priority>,
    /// Count, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

impl From<weir_store::StoreError> for ControlError {
    fn from(error: weir_store::StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}
