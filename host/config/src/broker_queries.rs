//! The queries in `[prometheus]` from which the doctor learns how the broker is.

use super::node::{Node, Result};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BrokerQueries {
    pub broker_latency: Option<String>,
    pub commit_failures: Option<String>,
    pub broker_disk: Option<String>,
}

impl BrokerQueries {
    pub(super) fn read(table: &Node) -> Result<Self> {
        let query = |key| {
            let node = table.get(key);
            match node.text()? {
                Some(_) if !table.get("url").is_set() => {
                    Err(node.error("has nobody to ask; add prometheus.url"))
                }
                query => Ok(query.map(str::to_owned)),
            }
        };
        Ok(Self {
            broker_latency: query("broker_latency")?,
            commit_failures: query("commit_failures")?,
            broker_disk: query("broker_disk")?,
        })
    }
}
