//! One cause, with what speaks for it and what to do about it.

use serde::{Deserialize, Serialize};

use super::Cause;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub cause: Cause,
    pub evidence: Vec<String>,
    pub what_to_do: String,
    /// The command that `what_to_do` names, if it names one to run now.
    #[serde(default)]
    pub action: Option<Action>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Action {
    Pause,
    Resume,
    Rollback,
    Degrade,
    Shed,
    Priority,
    Concurrency {
        calls: usize,
    },
    Rate {
        per_second: f64,
    },
    Fair {
        by: String,
    },
    Skip {
        id: String,
    },
    /// One that only a later release knows.
    #[serde(other)]
    Other,
}

impl Finding {
    /// `None` without evidence.
    pub(super) fn of(
        cause: Cause,
        evidence: impl IntoIterator<Item = String>,
        what_to_do: impl Into<String>,
    ) -> Option<Self> {
        let evidence = Vec::from_iter(evidence);
        (!evidence.is_empty()).then(|| Self { cause, evidence, what_to_do: what_to_do.into(), action: None })
    }

    pub(super) fn with_remedy(
        cause: Cause,
        evidence: impl IntoIterator<Item = String>,
        (what_to_do, action): Remedy,
    ) -> Option<Self> {
        Some(Self { action, ..Self::of(cause, evidence, what_to_do)? })
    }

    pub(super) fn remedy(&self) -> Remedy {
        (self.what_to_do.clone(), self.action.clone())
    }
}

pub(super) type Remedy = (String, Option<Action>);
