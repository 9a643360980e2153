//! The `[broker]` table. Which properties a client accepts is for that client to say.

use std::collections::BTreeMap;

use weir_brokers::{BrokerKind, BrokerSettings};

use super::{
    node::{Node, Result},
    secret::Secret,
};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Broker {
    kind: BrokerKind,
    servers: String,
    properties: BTreeMap<String, Secret>,
}

impl Broker {
    pub fn read(node: &Node) -> Result<Self> {
        node.only(&["kind", "servers", "properties"])?;
        let mut properties = BTreeMap::new();
        for (name, value) in node.get("properties").entries()? {
            properties.extend(value.secret()?.map(|value| (name.to_owned(), Secret(value))));
        }
        Ok(Self {
            kind: node.get("kind").choice(&[("kafka", BrokerKind::Kafka)])?.unwrap_or(BrokerKind::Kafka),
            servers: servers(&node.get("servers"))?,
            properties,
        })
    }

    pub fn settings(&self) -> BrokerSettings {
        let properties =
            self.properties.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();
        BrokerSettings { kind: self.kind, servers: self.servers.clone(), properties }
    }
}

fn servers(node: &Node) -> Result<String> {
    let mut servers = Vec::new();
    for item in node.items() {
        for server in item.text()?.unwrap_or_default().split([',', ' ']).filter(|server| !server.is_empty()) {
            if server.contains('@') {
                return Err(item.error("holds credentials; move them to broker.properties"));
            }
            if !is_address(server) {
                return Err(
                    item.error("expected HOST:PORT, such as \"127.0.0.1:9092\", with commas between several")
                );
            }
            servers.push(server);
        }
    }
    if servers.is_empty() {
        return Err(node.missing("\"127.0.0.1:9092\" under [broker]"));
    }
    Ok(servers.join(","))
}

/// Kafka's own files may put a listener's protocol before the address, and the client accepts that.
fn is_address(server: &str) -> bool {
    let (protocol, address) = server.split_once("://").unwrap_or(("plaintext", server));
    let is_known =
        ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"].contains(&protocol.to_lowercase().as_str());
    let url = url::Url::parse(&format!("kafka://{address}"));
    is_known && url.is_ok_and(|url| url.has_host() && url.path().is_empty() && url.port() != Some(0))
}
