//! A pipeline's `backlog` table: the lag at which it gives up order by itself.

use weir_brokers::Ability;
use weir_engine::backlog::{Strategy, Thresholds};

use crate::{
    broker::require,
    reader::{Reader, table},
    values::{choice, count},
};

const MAX_LAG: u64 = 1_000_000_000_000;
/// Unless `off_at` is set, it is this much smaller than `on_at`.
const DEFAULT_RATIO: u64 = 50;

pub fn backlog() -> Reader<Thresholds> {
    table! {
        /// How to get through the backlog. RabbitMQ needs `unordered`.
        strategy: choice(&[("fresh-first", Strategy::FreshFirst), ("unordered", Strategy::Unordered)])
            .or("fresh-first"),
        /// The group's lag at which the strategy starts.
        on_at: count(1..=MAX_LAG).required("5000000"),
        /// The lag at which it ends. It must be below `on_at`.
        off_at: count(0..=MAX_LAG).optional().unless_set(format!("`on_at` / {DEFAULT_RATIO}")),
        => |node| {
            if strategy == Strategy::FreshFirst {
                let fix = "new messages cannot go first there, so set strategy = \"unordered\"";
                require(Ability::KeepLog, node, fix)?;
            }
            let off_at = off_at.unwrap_or(on_at / DEFAULT_RATIO);
            if off_at >= on_at {
                let problem = format!("is not below on_at ({on_at}); lower it, or raise that");
                return Err(node.get("off_at").error(problem));
            }
            Ok(Thresholds { strategy, on_at, off_at })
        }
    }
}
