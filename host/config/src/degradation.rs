//! A pipeline's keys for a time of pressure: which messages matter, and what may happen to the rest.

use std::time::Duration;

use weir_core::{Field, Priority, PriorityRule};
use weir_engine::KeepLatest;

use super::{
    node::{Node, Result},
    units::{DAY, SECOND},
};

pub const MAX_PRIORITY_VALUES: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Deferred {
    /// They come back only when an operator says.
    pub manual: bool,
    pub max_age: Option<Duration>,
}

pub(super) fn deferred(node: &Node) -> Result<Deferred> {
    node.only(&["return", "max_age"])?;
    Ok(Deferred {
        manual: node.get("return").choice(&[("auto", false), ("manual", true)])?.unwrap_or(false),
        max_age: node.get("max_age").duration(SECOND..=30 * DAY)?,
    })
}

pub(super) fn priority(node: &Node) -> Result<Option<PriorityRule>> {
    if !node.is_set() {
        return Ok(None);
    }
    node.only(&["from", "default", "map"])?;
    let class = |node: &Node| node.choice(&Priority::ALL.map(|class| (class.name(), class)));
    let values = node.get("map").entries()?;
    if values.len() > MAX_PRIORITY_VALUES {
        return Err(node
            .get("map")
            .error(format!("has over {MAX_PRIORITY_VALUES} values; use prefixes ending in *")));
    }
    let map = values.iter().map(|(value, node)| Ok(((*value).to_owned(), class(node)?.unwrap_or_default())));
    Ok(Some(PriorityRule {
        from: field(&node.get("from"))?.ok_or_else(|| node.get("from").missing("\"header:priority\""))?,
        default: class(&node.get("default"))?.unwrap_or_default(),
        map: map.collect::<Result<_>>()?,
    }))
}

pub(super) fn keep_latest(node: &Node) -> Result<Option<KeepLatest>> {
    if node.value.is_some_and(|value| value.is_object()) {
        node.only(&["field"])?;
        return Ok(Some(KeepLatest { field: field(&node.get("field"))? }));
    }
    Ok(node.flag()?.then_some(KeepLatest { field: None }))
}

fn field(node: &Node) -> Result<Option<Field>> {
    node.text()?.map(|text| text.parse().map_err(|problem: String| node.error(problem))).transpose()
}
