//! Which broker to use, and how to reach it.

use std::{collections::BTreeMap, fmt};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BrokerKind {
    #[default]
    Kafka,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct BrokerSettings {
    pub kind: BrokerKind,
    pub servers: String,
    /// Passed to the client. Those that would break a promise are refused.
    pub properties: BTreeMap<String, String>,
}

/// Leaves out the properties' values, which may be secrets.
impl fmt::Debug for BrokerSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerSettings")
            .field("kind", &self.kind)
            .field("servers", &self.servers)
            .field("properties", &self.properties.keys())
            .finish()
    }
}
