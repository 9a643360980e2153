//! What operators ask of a host, and how that went.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use weir_core::Priority;
use weir_engine::control::{self, CanaryTerms, Role};

/// Who asks, and why. Both go into the journal.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Intent {
    pub by: String,
    #[serde(default)]
    pub reason: Option<String>,
}

/// The plugin's bytes travel beside this. Without them, the running plugin gets new settings.
#[derive(Clone, Debug)]
pub struct SwapRequest {
    pub role: Role,
    /// The file's name, for the status and the journal.
    pub name: Option<String>,
    /// Laid over the pipeline's settings, for this plugin alone. A dot in a key steps into a table.
    pub settings: BTreeMap<String, Value>,
    pub canary: Option<CanaryTerms>,
    /// Revert by itself after this long.
    pub lasts: Option<Duration>,
    pub dry_run: bool,
    /// Only compare it with the handler, for this long.
    pub shadow: Option<Duration>,
    /// What cosign made for the plugin.
    pub signature: Option<String>,
}

/// Names one of the messages that the status lists as stuck, by its `id` or its `position`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SkipBody {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// Make it a dead letter. Otherwise it is dropped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dead_letter: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Position {
    pub topic: Option<String>,
    pub partition: i32,
    pub offset: i64,
}

/// The answer to a command.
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
    /// The `id` that a swap has in the status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub swap: Option<uuid::Uuid>,
    /// How a candidate differs from the handler.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub shadow: Option<weir_insight::shadow::Report>,
}

/// What an upload to a pipeline needs.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct UploadTerms {
    /// The pipeline has a `public_key`.
    pub needs_signature: bool,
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

impl From<control::Refusal> for ControlError {
    fn from(refusal: control::Refusal) -> Self {
        Self::Refused(refusal.0)
    }
}

impl From<weir_store::StoreError> for ControlError {
    fn from(error: weir_store::StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}
