//! A pipeline's `backlog` table: the lag at which it gives up order by itself.

use weir_brokers::{Ability, BrokerKind};
use weir_engine::backlog::{Strategy, Thresholds};

use super::{
    Allow,
    broker::require,
    node::{Node, Result},
};

pub(super) const MAX_LAG: u64 = 1_000_000_000_000;
/// Unless `off_at` is set, it is this much smaller than `on_at`.
const DEFAULT_RATIO: u64 = 50;

pub(super) fn thresholds(node: &Node, allow: &Allow, broker: BrokerKind) -> Result<Option<Thresholds>> {
    const STRATEGIES: [(&str, Strategy); 2] =
        [("fresh-first", Strategy::FreshFirst), ("unordered", Strategy::Unordered)];
    if !node.is_set() {
        return Ok(None);
    }
    node.only(&["strategy", "on_at", "off_at"])?;
    let strategy = node.get("strategy").choice(&STRATEGIES)?.unwrap_or(Strategy::FreshFirst);
    if strategy == Strategy::FreshFirst {
        require(
            broker,
            Ability::KeepLog,
            node,
            "new messages cannot go first there, so set strategy = \"unordered\"",
        )?;
    }
    let on_at = node.get("on_at").count(1..=MAX_LAG)?.ok_or_else(|| node.get("on_at").missing("5000000"))?;
    let off_at = node.get("off_at").count(0..=MAX_LAG)?.unwrap_or(on_at / DEFAULT_RATIO);
    if off_at >= on_at {
        return Err(node
            .get("off_at")
            .error(format!("is not below on_at ({on_at}); lower it, or raise that")));
    }
    if !allow.reorder {
        return Err(node.error(
            "lets later messages of a key overtake earlier ones; set allow.reorder = true to accept that",
        ));
    }
    Ok(Some(Thresholds { strategy, on_at, off_at }))
}
