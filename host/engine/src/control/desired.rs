//! What operators have changed about one pipeline, for the whole fleet.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;
use weir_core::Offset;

use super::{
    overrides::Overrides,
    plugin::{CanaryVerdict, Choice, Plugins, Role, Swap},
};
use crate::backlog;

/// A stored format. Members may be added, but none may be renamed or get a value that an older host cannot read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Desired {
    pub paused: bool,
    pub mode: Option<ModeChoice>,
    pub overrides: Overrides,
    /// Oldest first.
    pub swaps: Vec<Swap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_canary: Option<CanaryVerdict>,
    pub skips: Vec<Skip>,
    /// Apart from `skips`, which an older host would drop.
    pub skips_to_dead_letters: Vec<Skip>,
    pub deferred_released_at: Option<Timestamp>,
    pub accepted_at: Option<Timestamp>,
    pub backlog: backlog::Plan,
    /// When each setting was last ordered, so that a command which reaches the store late undoes no newer one.
    pub changed_at: BTreeMap<String, Timestamp>,
    /// The last version that 0.1.0 wrote. It keeps no `changed_at`, so nothing tells what changed up to then.
    pub untracked_version: u64,
    /// Of the document that this was read from.
    #[serde(skip)]
    pub version: u64,
    /// Those of a newer release.
    #[serde(skip)]
    pub unknown_overrides: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModeChoice {
    Normal,
    Degraded,
    /// Degraded while the pressure level is red.
    Auto,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skip {
    pub id: Uuid,
    pub topic: String,
    pub offset: Offset,
    pub until: Timestamp,
}

impl Desired {
    /// The swap that decides a role's plugin on a host with these files.
    pub fn swap_of(&self, role: Role, configured: &Plugins, now: Timestamp) -> Option<&Swap> {
        let decides = |swap: &&Swap| swap.role == role && swap.canary.is_none();
        self.swaps.iter().filter(decides).rfind(|swap| swap.applies(configured, now))
    }

    pub fn plugin_of<'a>(
        &'a self,
        role: Role,
        configured: &'a Plugins,
        now: Timestamp,
    ) -> Option<&'a Choice> {
        self.swap_of(role, configured, now).map(|swap| &swap.plugin).or(configured.get(&role))
    }

    pub fn canary(&self, configured: &Plugins, now: Timestamp) -> Option<&Swap> {
        self.swaps.iter().rfind(|swap| swap.canary.is_some() && swap.applies(configured, now))
    }

    /// The swap that a rollback undoes.
    pub fn latest_swap(&self, role: Option<Role>, configured: &Plugins, now: Timestamp) -> Option<&Swap> {
        self.swaps.iter().rfind(|swap| swap.applies(configured, now) && role.is_none_or(|it| it == swap.role))
    }

    /// The next time at which something here runs out.
    pub fn next_expiry(&self, now: Timestamp) -> Option<Timestamp> {
        let swaps = self.swaps.iter().filter_map(|swap| swap.until);
        swaps
            .chain(self.skips.iter().chain(&self.skips_to_dead_letters).map(|skip| skip.until))
            .filter(|end| *end > now)
            .min()
    }
}
