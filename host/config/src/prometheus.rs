//! The `[prometheus]` table, and the queries that go there.

use url::Url;

use crate::{
    node::Node,
    reader::{Reader, table},
    secret::{Secret, secret_url},
    values::text,
};

/// The queries from which the doctor learns how the broker is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BrokerQueries {
    pub broker_latency: Option<String>,
    pub commit_failures: Option<String>,
    pub broker_disk: Option<String>,
}

/// Its URL, and the queries.
pub fn prometheus() -> Reader<(Option<Secret>, BrokerQueries)> {
    const FIX: &str = "add prometheus.url";
    table! {
        /// The Prometheus server that answers queries such as `downstream_load`. It may hold a user and
        /// password.
        url: address().optional(),
        /// A query for the broker's latency, for [`weir doctor`](doctor.md#the-brokers-health).
        broker_latency: query(FIX),
        /// A query for failed commits, for `weir doctor`.
        commit_failures: query(FIX),
        /// A query for how full the broker's disk is, for `weir doctor`.
        broker_disk: query(FIX),
        => |_| Ok((url, BrokerQueries { broker_latency, commit_failures, broker_disk }))
    }
}

/// Refused, with this `fix`, unless `prometheus.url` is set.
pub fn query(fix: &'static str) -> Reader<Option<String>> {
    text().optional().then(move |query, node| {
        if query.is_some() && !Node::root(node.document).get("prometheus").get("url").is_set() {
            return Err(node.error(format!("has nobody to ask; {fix}")));
        }
        Ok(query)
    })
}

fn address() -> Reader<Secret> {
    secret_url("https").then(|text, node| match Url::parse(&text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Secret(text)),
        _ => Err(node.error("is not a web address; write it as \"http://prometheus:9090\"")),
    })
}
