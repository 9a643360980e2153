//! What a host has observed beyond its rates. The doctor decides what it means.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_core::millis;

/// Messages a second that do not simply succeed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Diversions {
    pub dead_letters_per_second: f64,
    pub dropped_per_second: f64,
    /// Of the dropped, those given up for want of capacity: not by `keep_latest` or a skip.
    pub shed_per_second: f64,
    pub deferred_per_second: f64,
    pub degraded_per_second: f64,
    pub filtered_per_second: f64,
    /// How fast the parked messages grow.
    pub parked_per_second: f64,
}

/// Work has been tried, and none that began later has succeeded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stall {
    /// Messages that have failed, and how long ago the first did.
    pub failing: usize,
    #[serde(rename = "failing_ms", with = "millis")]
    pub failing_for: Duration,
    /// Calls that have not returned, and how long ago the first began.
    pub unanswered: usize,
    #[serde(rename = "unanswered_ms", with = "millis")]
    pub unanswered_for: Duration,
    /// How long calls have had to wait for the store or the database, and could not begin.
    #[serde(rename = "store_wait_ms", with = "millis")]
    pub store_wait: Duration,
}

/// The commonest of the latest failures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub class: String,
    /// A request or statement of its call got no good answer.
    pub is_downstreams: bool,
    pub is_unavailable: bool,
    pub is_reject: bool,
}

/// Most of the latest messages became dead letters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rejecting {
    /// From 0 to 1.
    pub share: f64,
    pub class: String,
    /// They could not be read, so no handler saw them.
    pub never_ran: bool,
}

/// The handler that took over from another while this host ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NewHandler {
    #[serde(rename = "age_ms", with = "millis")]
    pub age: Duration,
    /// For how long messages went on to succeed, mostly.
    #[serde(rename = "worked_ms", with = "millis")]
    pub worked_for: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BrokerContact {
    /// Since the broker last said where a partition ends: the longest of this host's.
    #[serde(rename = "silent_ms", with = "millis")]
    pub silent_for: Duration,
    /// Since this host last had a partition, or else started.
    #[serde(rename = "unassigned_ms", with = "millis")]
    pub unassigned_for: Duration,
    pub problem: Option<String>,
    /// The broker answers, and the problem is that the group does not take this host.
    pub waits_for_group: bool,
}

/// A producer's transaction that has been open for longer than those before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenTransaction {
    /// Of the one that has been open longest.
    pub topic: String,
    pub partition: Option<i32>,
    pub offset: i64,
    #[serde(rename = "for_ms", with = "millis")]
    pub duration: Duration,
    /// The records that cannot be read until they end, on all of this host's partitions.
    pub withheld: u64,
}

/// One tenant of several has most of the waiting messages. Its name is content, and stays out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NoisyTenant {
    /// As `fair.by` spells it.
    pub field: String,
    /// From 0 to 1.
    pub share: f64,
}

/// Which commands would have an effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub has_priority: bool,
    pub has_policy: bool,
    pub has_degraded_handler: bool,
    pub is_fair: bool,
    pub may_reorder: bool,
}

impl Diversions {
    pub fn add(&mut self, other: &Self) {
        self.dead_letters_per_second += other.dead_letters_per_second;
        self.dropped_per_second += other.dropped_per_second;
        self.shed_per_second += other.shed_per_second;
        self.deferred_per_second += other.deferred_per_second;
        self.degraded_per_second += other.degraded_per_second;
        self.filtered_per_second += other.filtered_per_second;
        self.parked_per_second += other.parked_per_second;
    }
}
