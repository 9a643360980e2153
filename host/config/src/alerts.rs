//! The `[alerts]` table.

use weir_insight::alerts::{Kind, Rules};

use crate::{
    reader::{Reader, list_of, table},
    secret::{Secret, headers, web_url},
    units::{DAY, SECOND},
    values::{choice, duration},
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

/// `None` if the table is missing or empty.
pub fn alerts() -> Reader<Option<Alerts>> {
    const EXAMPLE: &str = "\"https://hooks.example.com/weir\"";
    table! {
        /// The webhook to which [alerts](alerts.md) are posted.
        url: web_url(format!("expected an http:// or https:// URL, such as {EXAMPLE}")).optional(),
        /// Headers to add to each request.
        headers: headers(),
        /// The kinds of alert to send.
        on: kinds().unless_set("all"),
        /// How long Weir waits before it repeats an alert, unless the problem gets worse.
        interval: duration(SECOND..=DAY).or("5m"),
        => |node| match url {
            Some(url) => Ok(Some(Alerts {
                url: Secret(url.into()),
                headers: headers.into_iter().map(|(name, value)| (name, Secret(value))).collect(),
                rules: Rules { kinds: on, interval },
            })),
            None if node.entries()?.is_empty() => Ok(None),
            None => Err(node.get("url").missing(EXAMPLE)),
        }
    }
}

fn kinds() -> Reader<Vec<Kind>> {
    list_of(choice(&KINDS)).then(|chosen, node| {
        if node.is_set() && chosen.is_empty() {
            return Err(node.error("is empty, so nothing would be sent; name a kind, or remove [alerts]"));
        }
        let all = KINDS.into_iter().map(|(_, kind)| kind);
        Ok(all.filter(|kind| chosen.is_empty() || chosen.contains(kind)).collect())
    })
}
