//! What a pipeline's configuration tells the engine.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_core::{Field, Filter, IdSource, Room};

#[derive(Clone, Debug)]
pub struct Settings {
    pub group: String,
    pub ordering: Ordering,
    pub id_source: IdSource,
    /// Framed records wait to be decoded. Their JSON may take as many bytes again as `window` has.
    pub decodes: bool,
    pub filter: Option<Filter>,
    /// How old a message may get. The pressure level is the oldest one's age against this.
    pub sla: Duration,
    pub keep_latest: Option<KeepLatest>,
    /// A deferred message that is older than this is dropped.
    pub deferred_max_age: Option<Duration>,
    pub window: Room,
    /// How many partitions the pipeline's topics have. Each has a guaranteed share of the window.
    pub partitions: usize,
    pub side_partitions: usize,
    /// The most that one call carries, so that it fits the plugin's memory.
    pub batch_bytes: usize,
    pub retry: RetrySettings,
    pub commit_interval: Duration,
    /// How long a partition that must go waits for its running calls, and then for its commit.
    pub handover_timeout: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ordering {
    #[default]
    Key,
    Partition,
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RetrySettings {
    pub attempts: u32,
    pub backoff: Duration,
    pub max_backoff: Duration,
    pub patience: Duration,
    pub exhausted: Exhausted,
    /// The delays of the retry topics, which come between the last attempt and `exhausted`.
    pub topics: Vec<Duration>,
}

/// What becomes of a message that has spent its attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exhausted {
    #[default]
    DeadLetter,
    /// It keeps its lane, so nothing of its key overtakes it.
    Hold,
}

/// Waiting messages of one key, and of one value of `field`, collapse into the newest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeepLatest {
    pub field: Option<Field>,
}
