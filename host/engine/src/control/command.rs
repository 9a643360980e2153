//! The one type of all that changes a pipeline's desired state, from the command line to the journal.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_core::Offset;

use super::{
    desired::ModeChoice,
    document::Document,
    overrides::Overrides,
    plugin::{CanaryTerms, Choice, Role},
};
use crate::backlog::{self, Purge, Step, Strategy};

/// A stored format: a host keeps these in its `data_dir` while the store is down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Pause,
    Resume,
    /// Lets what has been deferred so far come back, where `deferred.return` is manual.
    ReleaseDeferred,
    /// Lets messages that all fail become dead letters, though nothing shows that the downstream works.
    Accept,
    Mode(ModeChoice),
    /// The keys in `reset` go back to the file's values.
    Set {
        values: Overrides,
        reset: Vec<String>,
    },
    Swap(NewSwap),
    /// Undoes the latest swap, or the latest of one role. It is refused if that is not the `expected` one.
    Rollback {
        role: Option<Role>,
        expected: Option<Uuid>,
    },
    Withdraw {
        swap: Uuid,
        cause: Withdrawal,
    },
    /// Makes a canary the handler.
    Promote(Uuid),
    Skip {
        id: Uuid,
        topic: String,
        offset: Offset,
        #[serde(default)]
        to_dead_letters: bool,
    },
    /// `None` turns off whatever is in force, purges too.
    Backlog(Option<Strategy>),
    /// `what` names the messages that go.
    Purge {
        purge: Purge,
        what: String,
    },
    /// What the fleet does about a backlog by itself, if the plan is still as the host saw it.
    #[serde(skip)]
    BacklogStep {
        seen: backlog::Plan,
        step: Step,
    },
    /// A whole state, in place of the version that it names. That is how 0.1.0 stored a change on one host.
    Restore(Document),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewSwap {
    pub role: Role,
    pub plugin: Choice,
    /// The digest of the configured plugin.
    pub replaces: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces_source: Option<String>,
    /// The plugin that gets new settings, which must still have the role.
    pub based_on: Option<Choice>,
    /// The keys of the settings that the operator gave.
    pub keys_set: Vec<String>,
    pub canary: Option<CanaryTerms>,
    pub lasts: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Withdrawal {
    Rollback,
    Expired,
    FailedCanary,
}

/// A command, with what the journal says of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub key: Uuid,
    pub at: Timestamp,
    pub by: String,
    pub reason: Option<String>,
    pub command: Command,
}

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl From<&str> for Refusal {
    fn from(why: &str) -> Self {
        Self(why.to_owned())
    }
}

impl Command {
    /// Its name in the journal.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Resume | Self::ReleaseDeferred => "resume",
            Self::Accept => "accept",
            Self::Mode(_) => "mode",
            Self::Set { .. } | Self::Restore(_) => "set",
            Self::Swap(_) => "swap",
            Self::Withdraw { cause: Withdrawal::Expired, .. } => "revert",
            Self::Rollback { .. } | Self::Withdraw { .. } => "rollback",
            Self::Promote(_) => "promote",
            Self::Skip { .. } => "skip",
            Self::Backlog(_) | Self::Purge { .. } | Self::BacklogStep { .. } => "backlog",
        }
    }

    /// Whether it means anything on one host. An expired swap is out of force by the clock alone, and
    /// a step for the backlog rests on the whole fleet's figures.
    pub fn holds_without_store(&self) -> bool {
        !matches!(self, Self::BacklogStep { .. } | Self::Withdraw { cause: Withdrawal::Expired, .. })
    }

    /// Of two commands with a setting in common, the later one holds.
    pub(super) fn settings(&self) -> BTreeSet<&str> {
        match self {
            Self::Pause | Self::Resume => ["paused"].into(),
            Self::ReleaseDeferred => ["deferred_released_at"].into(),
            Self::Accept => ["accepted_at"].into(),
            Self::Mode(_) => ["mode"].into(),
            Self::Set { values, reset } => {
                reset.iter().map(String::as_str).chain(values.describe().map(|(key, _)| key)).collect()
            }
            Self::Swap(swap) => [swap.role.key()].into(),
            Self::Backlog(Some(_)) => ["backlog"].into(),
            Self::Backlog(None) => ["backlog", "purges"].into(),
            Self::Purge { .. } => ["purges"].into(),
            Self::Rollback { .. }
            | Self::Withdraw { .. }
            | Self::Promote(_)
            | Self::Skip { .. }
            | Self::BacklogStep { .. }
            | Self::Restore(_) => [].into(),
        }
    }
}

impl NewSwap {
    pub fn check(&self) -> Result<(), Refusal> {
        const MOST_SETTINGS_BYTES: usize = 16 << 10;
        let lifetimes = Duration::from_millis(1)..=Duration::from_hours(365 * 24);
        let sizes = self.plugin.settings.iter().map(|(key, value)| key.len() + value.to_string().len());
        Err(match self.canary {
            Some(_) if self.role != Role::Handler => {
                "only a handler can be a canary; try a policy with a dry run".into()
            }
            Some(canary) if !(canary.percent > 0.0 && canary.percent < 100.0) => {
                "a canary's share lies between 0% and 100%".into()
            }
            Some(canary) if canary.outcomes == 0 => "a canary needs at least one outcome".into(),
            _ if self.lasts.is_some_and(|lasts| !lifetimes.contains(&lasts)) => {
                "a swap lasts from 1ms to 365 days".into()
            }
            _ if sizes.sum::<usize>() > MOST_SETTINGS_BYTES => Refusal(format!(
                "a swap's settings take at most {MOST_SETTINGS_BYTES} bytes, with those that it inherits"
            )),
            _ => return Ok(()),
        })
    }

    /// The settings' values stay out: they may be secrets.
    pub fn describe(&self) -> String {
        let mut summary = format!("{} is {}", self.role.key(), self.plugin.label());
        if !self.keys_set.is_empty() {
            summary += &format!(", with {} set", self.keys_set.join(", "));
        }
        summary.extend(self.canary.map(|canary| format!(", as a canary on {}% of the keys", canary.percent)));
        summary.extend(self.lasts.map(|lasts| format!(", for {}", humantime::format_duration(lasts))));
        summary
    }
}
