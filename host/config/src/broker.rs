//! The `[broker]` table, and keys elsewhere that depend on the kind of broker.
//!
//! Which properties a client accepts is for that client to say.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_brokers::{Ability, BrokerKind, BrokerSettings};

use crate::{
    error::Result,
    node::Node,
    reader::{Reader, list_of, map_of, table},
    secret::{Secret, reference, secret},
    shape::Shape,
    values::{choice, text},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    kind: BrokerKind,
    /// A URL may hold a password.
    servers: Secret,
    properties: BTreeMap<String, Secret>,
}

impl Broker {
    pub fn settings(&self) -> BrokerSettings {
        let properties =
            self.properties.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();
        BrokerSettings { kind: self.kind, servers: self.servers.0.clone(), properties }
    }
}

pub fn broker() -> Reader<Broker> {
    table! {
        /// The kind of broker. [Some keys](brokers.md) work only with some kinds.
        kind: kind(),
        /// `HOST:PORT` of some brokers or name servers. On RabbitMQ, `amqp://` or `amqps://` URLs.
        servers: servers(),
        /// Settings for the client of [Kafka](kafka.md), [RabbitMQ](rabbitmq.md) or [RocketMQ](rocketmq.md).
        /// Numbers and booleans are accepted too, and a name with dots needs no quotes.
        properties: properties(),
        => |_| Ok(Broker { kind, servers, properties })
    }
}

fn kind() -> Reader<BrokerKind> {
    choice(&BrokerKind::ALL.map(|kind| (kind.name(), kind))).or(BrokerKind::default().name())
}

/// The kind of broker in the file that `node` is part of.
pub fn kind_for(node: &Node) -> Result<BrokerKind> {
    kind().read(&Node::root(node.document).get("broker").get("kind"))
}

/// Gives a key a default for each kind of broker.
pub fn or_by_broker<T: 'static>(reader: Reader<T>, default: fn(BrokerKind) -> Value) -> Reader<T> {
    let usual = default(BrokerKind::default());
    let others = BrokerKind::ALL.into_iter().filter(|kind| default(*kind) != usual);
    let others = Vec::from_iter(others.map(|kind| format!("`{}` on {kind}", default(kind))));
    let described = format!("`{usual}`; {}", others.join(", "));
    reader.or(usual).or_else(move |node| kind_for(node).map(default)).unless_set(described)
}

/// Refuses the key on a broker that cannot honour it.
pub fn needing<T: 'static>(ability: Ability, reader: Reader<T>) -> Reader<T> {
    Reader::new(reader.shape.clone(), move |node| {
        require(ability, node, "remove this setting")?;
        reader.read(node)
    })
}

pub fn require(ability: Ability, node: &Node, fix: &str) -> Result<()> {
    match kind_for(node)?.lacks(ability).filter(|_| node.is_set()) {
        Some(why) => Err(node.error(format!("{why}; {fix}"))),
        None => Ok(()),
    }
}

fn properties() -> Reader<BTreeMap<String, Secret>> {
    let mut property = secret();
    // To an editor, the unquoted dots in a name make tables.
    let nested = Shape::new("", json!({ "type": "object", "additionalProperties": true }));
    property.shape.schema = property.shape.or(&nested).schema;
    map_of(property)
        .takes("table of secrets")
        .map(|all| all.into_iter().filter_map(|(name, value)| Some((name, Secret(value?)))).collect())
}

/// Not required in the schema, since it often comes from the environment.
fn servers() -> Reader<Secret> {
    let item = text().map(Some).or_table(reference());
    let item = item.then(|text, node| text.map(|text| addresses(&text, node)).transpose());
    list_of(item).takes("list of secrets").unless_set("required").then(|items, node| {
        let all_read = items.iter().all(Option::is_some);
        let servers: Vec<_> = items.into_iter().flatten().flatten().collect();
        if servers.is_empty() && all_read {
            return Err(node.missing(&format!("{:?} under [broker]", kind_for(node)?.servers_example())));
        }
        Ok(Secret(servers.join(",")))
    })
}

fn addresses(text: &str, node: &Node) -> Result<Vec<String>> {
    let kind = kind_for(node)?;
    let servers = text.split([',', ';', ' ']).filter(|server| !server.is_empty());
    let Some(wrong) = servers.clone().find(|server| !is_address(server, kind)) else {
        return Ok(servers.map(str::to_owned).collect());
    };
    let other = BrokerKind::ALL.into_iter().find(|other| other.takes_urls() && is_address(wrong, *other));
    let form = if kind.takes_urls() { "a URL" } else { "HOST:PORT" };
    Err(node.error(match other {
        Some(other) => format!("is an address of {other}; set kind = {:?} beside it", other.name()),
        None if wrong.contains('@') && !kind.takes_urls() => {
            "holds credentials; move them to broker.properties".to_owned()
        }
        None if text.contains('@') && kind.takes_urls() => {
            "is not a URL; percent-encode special characters in the password, or move it to broker.properties"
                .to_owned()
        }
        None => format!("expected {form}, such as {:?}, with commas between several", kind.servers_example()),
    }))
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
