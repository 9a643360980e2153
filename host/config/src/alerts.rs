//! The `[alerts]` table.

use url::Url;
use weir_insight::alerts::{Kind, Rules};

use super::{
    Secret, allow,
    node::{Node, Result},
    units::{DAY, MINUTE, SECOND},
};

const KINDS: [(&str, Kind); 5] = [
    ("level", Kind::Level),
    ("sla", Kind::Sla),
    ("retention", Kind::Retention),
    ("breaker", Kind::Breaker),
    ("dead-letters", Kind::DeadLetters),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Alerts {
    pub url: Secret,
    pub headers: Vec<(String, Secret)>,
    pub rules: Rules,
}

impl Alerts {
    pub(super) fn read(table: &Node) -> Result<Option<Self>> {
        table.only(&["url", "headers", "on", "interval"])?;
        if table.entries()?.is_empty() {
            return Ok(None);
        }
        let header = |(name, node): &(&str, Node)| {
            allow::header(name, node).map(|(name, value)| (name, Secret(value)))
        };
        Ok(Some(Self {
            url: url(&table.get("url"))?,
            headers: table.get("headers").entries()?.iter().map(header).collect::<Result<_>>()?,
            rules: Rules {
                kinds: kinds(&table.get("on"))?,
                interval: table.get("interval").duration(SECOND..=DAY)?.unwrap_or(5 * MINUTE),
            },
        }))
    }
}

fn url(node: &Node) -> Result<Secret> {
    const EXAMPLE: &str = "\"https://hooks.example.com/weir\"";
    let text = node.secret()?.ok_or_else(|| node.missing(EXAMPLE))?;
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(|url| Secret(url.into()))
        .ok_or_else(|| node.error(format!("expected an http:// or https:// URL, such as {EXAMPLE}")))
}

fn kinds(node: &Node) -> Result<Vec<Kind>> {
    let chosen = node.items().iter().map(|item| item.choice(&KINDS)).collect::<Result<Vec<_>>>()?;
    if node.is_set() && chosen.is_empty() {
        return Err(node.error("is empty, so nothing would be sent; name a kind, or remove [alerts]"));
    }
    let all = KINDS.into_iter().map(|(_, kind)| kind);
    Ok(all.filter(|kind| chosen.is_empty() || chosen.contains(&Some(*kind))).collect())
}
