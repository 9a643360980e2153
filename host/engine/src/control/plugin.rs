//! Which plugin has which role, and the swaps that change it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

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

/// A plugin, and what is laid over the pipeline's settings for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub name: String,
    pub digest: String,
    pub settings: BTreeMap<String, Value>,
    /// Of a configured plugin: a hash that two builds of one source share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// What lets each host see for itself that the pipeline's key signed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

impl Choice {
    /// Begins the name of a plugin that comes with Weir.
    pub const BUILTIN: &str = "builtin:";

    /// What a swap stands in for. A built-in plugin goes by its name, so that upgrading Weir ends no swap.
    pub fn release(&self) -> &String {
        if self.name.starts_with(Self::BUILTIN) { &self.name } else { &self.digest }
    }

    /// New settings for a configured plugin go on to apply to another build of it, which is all that a host has.
    pub fn as_built(&self, file: Option<&Self>) -> Self {
        let build = file.filter(|file| self.source.is_some() && file.source == self.source).unwrap_or(self);
        Self { settings: self.settings.clone(), ..build.clone() }
    }

    pub fn label(&self) -> String {
        format!("{} ({})", self.name, self.digest.get(..12).unwrap_or(&self.digest))
    }
}

/// The plugins that a host's file names.
pub type Plugins = BTreeMap<Role, Choice>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CanaryTerms {
    /// The share of keys: above 0, below 100.
    pub percent: f64,
    /// How many outcomes one host must see before it promotes the plugin.
    pub outcomes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Swap {
    /// The key of its journal entry.
    pub id: Uuid,
    pub role: Role,
    pub plugin: Choice,
    /// The [release](Choice::release) of the configured plugin that it stands in for. Another supersedes it.
    #[serde(rename = "overrides")]
    pub replaces: Option<String>,
    /// That plugin's [source](Choice::source). Another build of it supersedes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces_source: Option<String>,
    pub canary: Option<CanaryTerms>,
    pub at: Timestamp,
    pub until: Option<Timestamp>,
    pub by: String,
    pub reason: Option<String>,
}

impl Swap {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    pub fn applies(&self, configured: &Plugins, now: Timestamp) -> bool {
        let file = configured.get(&self.role);
        let is_rebuilt =
            file.is_some_and(|file| file.source.is_some() && file.source == self.replaces_source);
        !self.has_expired(now) && (is_rebuilt || self.replaces.as_ref() == file.map(Choice::release))
    }
}

/// How a canary ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CanaryVerdict {
    /// Of its swap.
    #[schema(value_type = String)]
    pub id: Uuid,
    pub plugin: String,
    pub promoted: bool,
    pub why: String,
    #[schema(value_type = String)]
    pub at: Timestamp,
}
