//! What operators have changed about one pipeline, as the store keeps it for the whole fleet.
//!
//! Stored as JSON. Members may be added with defaults, and never renamed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;
use weir_api::{CanaryRequest, ModeChoice, OverrideKey, Overrides, Role};
use weir_core::{Mode, Offset};
use weir_engine::{Canary, Steering};

use crate::pipeline::PluginSet;

/// How far back `rollback` reaches for one role, before it comes to the file.
const SWAPS_KEPT: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Levers {
    pub paused: bool,
    pub mode: Option<ModeChoice>,
    pub overrides: Overrides,
    /// Oldest first.
    pub swaps: Vec<Swap>,
    pub skips: Vec<Skip>,
    pub deferred_released_at: Option<Timestamp>,
    pub accepted_at: Option<Timestamp>,
    pub backlog: weir_engine::backlog::Plan,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Swap {
    /// The key of its journal entry.
    pub id: Uuid,
    pub role: Role,
    pub plugin: Choice,
    /// The digest of the configured plugin that it stands in for. A release with another supersedes it.
    pub overrides: Option<String>,
    pub canary: Option<CanaryRequest>,
    pub at: Timestamp,
    pub until: Option<Timestamp>,
    pub by: String,
    pub reason: Option<String>,
}

/// A plugin, and what is laid over the pipeline's settings for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub name: String,
    pub digest: String,
    pub settings: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skip {
    pub id: Uuid,
    pub topic: String,
    pub offset: Offset,
    pub until: Timestamp,
}

/// The configured plugins.
pub type Files = BTreeMap<Role, Choice>;

impl Choice {
    pub fn label(&self) -> String {
        format!("{} ({})", self.name, self.digest.get(..12).unwrap_or(&self.digest))
    }
}

impl Swap {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    pub fn applies(&self, files: &Files, now: Timestamp) -> bool {
        !self.has_expired(now) && self.overrides.as_ref() == files.get(&self.role).map(|file| &file.digest)
    }
}

impl Levers {
    pub fn parse(json: &str) -> Result<Self, String> {
        if json.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_str(json)
            .map_err(|error| format!("the stored levers are not understood ({error}); upgrade this host"))
    }

    /// The swap that decides a role's plugin on a host with these files.
    pub fn swap_of(&self, role: Role, files: &Files, now: Timestamp) -> Option<&Swap> {
        self.swaps.iter().rfind(|swap| swap.role == role && swap.canary.is_none() && swap.applies(files, now))
    }

    pub fn canary(&self, files: &Files, now: Timestamp) -> Option<&Swap> {
        self.swaps.iter().rfind(|swap| swap.canary.is_some() && swap.applies(files, now))
    }

    /// A new swap ends its role's trial, since that was against another plugin.
    pub fn push(&mut self, swap: Swap) {
        let role = swap.role;
        self.swaps.retain(|old| old.role != role || old.canary.is_none());
        self.swaps.push(swap);
        let mut surplus =
            self.swaps.iter().filter(|swap| swap.role == role).count().saturating_sub(SWAPS_KEPT);
        self.swaps.retain(|swap| {
            let goes = swap.role == role && surplus > 0;
            surplus -= usize::from(goes);
            !goes
        });
    }

    pub fn remove(&mut self, id: Uuid) -> Option<Swap> {
        Some(self.swaps.remove(self.swaps.iter().position(|swap| swap.id == id)?))
    }

    pub fn set(&mut self, values: &Overrides, reset: &[OverrideKey]) {
        fn apply<T: Clone>(stored: &mut Option<T>, value: &Option<T>, reset: bool) {
            *stored = value.clone().or(stored.take().filter(|_| !reset));
        }
        let stored = &mut self.overrides;
        apply(&mut stored.concurrency, &values.concurrency, reset.contains(&OverrideKey::Concurrency));
        apply(&mut stored.rate, &values.rate, reset.contains(&OverrideKey::Rate));
        apply(&mut stored.priority, &values.priority, reset.contains(&OverrideKey::Priority));
        apply(&mut stored.reorder, &values.reorder, reset.contains(&OverrideKey::Reorder));
    }

    /// The next time at which something here runs out.
    pub fn next_expiry(&self, now: Timestamp) -> Option<Timestamp> {
        let ends =
            self.swaps.iter().filter_map(|swap| swap.until).chain(self.skips.iter().map(|skip| skip.until));
        ends.filter(|end| *end > now).min()
    }

    /// `canary` is the swap that `plugins.canary` was loaded for.
    pub fn steering(
        &self,
        config: &weir_config::Pipeline,
        plugins: &PluginSet,
        canary: Option<&Swap>,
        now: Timestamp,
    ) -> Steering {
        let skips = self.skips.iter().filter(|skip| skip.until > now);
        Steering {
            paused: self.paused,
            concurrency: self.overrides.concurrency.unwrap_or(config.concurrency),
            rate: self.overrides.rate.or(config.rate),
            capacity: None,
            flow: config.flow.rules,
            priority: self.overrides.priority.clone().or_else(|| config.priority.clone()),
            reorder: self.overrides.reorder.unwrap_or(config.allow.reorder),
            mode: match self.mode {
                Some(ModeChoice::Normal) => Some(Mode::Normal),
                Some(ModeChoice::Degraded) => Some(Mode::Degraded),
                Some(ModeChoice::Auto) | None => None,
            },
            has_policy: plugins.policy.is_some(),
            has_degraded_handler: plugins.degraded.is_some(),
            canary: canary.and_then(|swap| {
                let CanaryRequest { percent, outcomes } = swap.canary?;
                Some(Canary { id: swap.id.as_u128(), share: percent / 100.0, outcomes })
            }),
            deferred_up_to_ms: match self.deferred_released_at {
                _ if !config.deferred.manual => i64::MAX,
                released => released.map_or(i64::MIN, Timestamp::as_millisecond),
            },
            accepted_at_ms: self.accepted_at.map(Timestamp::as_millisecond),
            backlog: self.backlog.strategy,
            purges: self.backlog.purges.clone(),
            skips: skips
                .map(|skip| (weir_core::MessageId(skip.id), skip.topic.clone(), skip.offset))
                .collect(),
        }
    }
}
