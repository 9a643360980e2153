//! The `[broker]` table. Which properties a client accepts is for that client to say.

use std::collections::BTreeMap;

use weir_brokers::{Ability, BrokerKind, BrokerSettings};

use super::{
    node::{Node, Result},
    secret::Secret,
};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Broker {
    pub kind: BrokerKind,
    /// A URL may hold a password.
    servers: Secret,
    properties: BTreeMap<String, Secret>,
}

impl Broker {
    pub fn read(node: &Node) -> Result<Self> {
        node.only(&["kind", "servers", "properties"])?;
        let mut properties = BTreeMap::new();
        for (name, value) in node.get("properties").entries()? {
            properties.extend(value.secret()?.map(|value| (name.to_owned(), Secret(value))));
        }
        let kind =
            node.get("kind").choice(&BrokerKind::ALL.map(|kind| (kind.name(), kind)))?.unwrap_or_default();
        Ok(Self { kind, servers: Secret(servers(&node.get("servers"), kind)?), properties })
    }

    pub fn settings(&self) -> BrokerSettings {
        let properties =
            self.properties.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();
        BrokerSettings { kind: self.kind, servers: self.servers.0.clone(), properties }
    }
}

/// Refuses a setting that the broker cannot honour.
pub(super) fn require(kind: BrokerKind, ability: Ability, node: &Node, mend: &str) -> Result<()> {
    match kind.lacks(ability).filter(|_| node.is_set()) {
        Some(why) => Err(node.error(format!("{why}; {mend}"))),
        None => Ok(()),
    }
}

fn servers(node: &Node, kind: BrokerKind) -> Result<String> {
    let (mut servers, example) = (Vec::new(), kind.servers_example());
    for item in node.items() {
        let is_reference = item.value.is_some_and(|value| value.is_object());
        let text = if is_reference { item.secret()? } else { item.text()?.map(str::to_owned) };
        let text_has_login = text.as_ref().is_some_and(|text| text.contains('@'));
        for server in text.unwrap_or_default().split([',', ';', ' ']).filter(|server| !server.is_empty()) {
            if !is_address(server, kind) {
                let other = BrokerKind::ALL
                    .into_iter()
                    .find(|other| other.takes_urls() && is_address(server, *other));
                let form = if kind.takes_urls() { "a URL" } else { "HOST:PORT" };
                return Err(item.error(match other {
                    Some(other) => {
                        format!("is an address of {other}; set kind = {:?} beside it", other.name())
                    }
                    None if server.contains('@') && !kind.takes_urls() => {
                        "holds credentials; move them to broker.properties".to_owned()
                    }
                    None if text_has_login && kind.takes_urls() => {
                        "is not a URL; percent-encode special characters in the password, \
                         or move it to broker.properties"
                            .to_owned()
                    }
                    None => format!("expected {form}, such as {example:?}, with commas between several"),
                }));
            }
            servers.push(server.to_owned());
        }
    }
    if servers.is_empty() {
        return Err(node.missing(&format!("{example:?} under [broker]")));
    }
    Ok(servers.join(","))
}

fn is_address(server: &str, kind: BrokerKind) -> bool {
    let (scheme, address) = server.split_once("://").unwrap_or(("", server));
    let Ok(url) = url::Url::parse(&format!("broker://{address}")) else { return false };
    let is_bare = url.path().is_empty() && !address.contains('@');
    // A password with `/`, `?` or `#` in it would pass for a host's port and what follows.
    let is_misread = address.contains('@') && url.username().is_empty();
    let lacks_port = kind == BrokerKind::Rocketmq && url.port().is_none();
    !is_misread
        && !lacks_port
        && kind.schemes().contains(&scheme.to_lowercase().as_str())
        && url.has_host()
        && url.port() != Some(0)
        && (is_bare || kind.takes_urls())
}
