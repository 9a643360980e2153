//! The queries and bodies that the API and the commands share.
//!
//! A request with a field that is not known is refused: a misspelt `dry_run` must not swap.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;
use weir_engine::control::Role;
use weir_store::{DroppedRange, Entry};

/// Holds a swap's settings. They may be secrets, and proxies log queries.
pub const SETTINGS_HEADER: &str = "weir-settings";

/// Holds what `cosign sign-blob` made for a swap's plugin, or what `weir swap` found in a registry.
pub const SIGNATURE_HEADER: &str = "weir-signature";

/// How the refusal of a host begins that has no pipelines yet.
pub const STARTING: &str = "the host is still starting";

/// Why a request changed nothing.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Refusal {
    pub error: String,
}

/// What a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Change,
}

#[derive(Clone, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Caller {
    /// Who asks, for the journal.
    pub by: String,
    /// Why, for the journal.
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SwapQuery {
    #[param(inline)]
    pub role: Role,
    /// Who asks, for the journal.
    pub by: String,
    /// Why, for the journal.
    pub reason: Option<String>,
    /// The file's name, for the status and the journal. A name such as `builtin:shed` needs no body.
    pub name: Option<String>,
    /// Send no body, and give the running plugin new settings.
    #[serde(default)]
    pub settings_only: bool,
    /// Try the plugin on this percentage of the keys first.
    pub canary: Option<f64>,
    /// How many outcomes promote the canary. 1000 unless given.
    pub canary_outcomes: Option<u64>,
    /// Revert after this long, such as `30m`.
    #[serde(rename = "for")]
    pub lasts: Option<String>,
    /// Load and check the plugin, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// Run it beside the handler for this long, such as `30s`, with no effects, and change nothing.
    pub shadow: Option<String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JournalFilter {
    pub pipeline: Option<String>,
    /// In RFC 3339.
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// How many of the newest entries: 50 unless given, and 10000 at most.
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct JournalEntry {
    pub id: u64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub pipeline: String,
    pub host: String,
    pub by: String,
    pub action: String,
    pub detail: String,
    pub reason: Option<String>,
    /// What came of it.
    pub followed: Option<String>,
    /// How many messages its ranges hold.
    pub dropped: u64,
    /// How many of those have been replayed.
    #[serde(default)]
    pub replayed: u64,
}

impl From<Entry> for JournalEntry {
    fn from(entry: Entry) -> Self {
        let replayed = entry.replayed();
        let Entry { id, at, pipeline, host, by, action, detail, reason, followed, dropped } = entry;
        Self { id, at, pipeline, host, by, action, detail, reason, followed, dropped, replayed }
    }
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The `next` of the page before.
    pub after: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RangePage {
    pub ranges: Vec<OffsetRange>,
    /// Absent on the last page.
    pub next: Option<u64>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct OffsetRange {
    pub topic: String,
    pub partition: i32,
    pub from: i64,
    /// Exclusive.
    pub to: i64,
}

impl From<DroppedRange> for OffsetRange {
    fn from(DroppedRange { topic, partition, from, to }: DroppedRange) -> Self {
        Self { topic, partition, from, to }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayStart {
    /// What will be replayed.
    pub detail: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeptIds {
    /// Ids from before this may have expired. Null if the pipeline keeps none.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub kept_since: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ReplayKey {
    #[schema(value_type = String)]
    pub key: Uuid,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayEnd {
    /// What came of it.
    pub followed: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayedDrops {
    pub messages: u64,
}
