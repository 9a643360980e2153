//! A pipeline's `playbook` table.

use std::time::Duration;

use weir_insight::playbook::Rules;

use super::{
    node::{Node, Result},
    units::{DAY, HOUR, MINUTE, SECOND},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Playbook {
    pub rules: Rules,
    /// Up to how many partitions, over all of its topics, Weir may add some. `None` only advises.
    pub add_partitions_up_to: Option<usize>,
}

pub(super) fn playbook(node: &Node) -> Result<Playbook> {
    node.only(&[
        "interval",
        "average",
        "cool_down",
        "scale_down",
        "min_lag",
        "max_step",
        "add_partitions_up_to",
    ])?;
    let (usual, cool_down) = (Rules::default(), node.get("cool_down"));
    cool_down.only(&["yellow", "orange"])?;
    let wait = |node: Node| node.duration(Duration::ZERO..=DAY);
    Ok(Playbook {
        rules: Rules {
            interval: node.get("interval").duration(2 * SECOND..=10 * MINUTE)?.unwrap_or(usual.interval),
            average: node.get("average").duration(SECOND..=HOUR)?.unwrap_or(usual.average),
            yellow_cool_down: wait(cool_down.get("yellow"))?.unwrap_or(usual.yellow_cool_down),
            orange_cool_down: wait(cool_down.get("orange"))?.unwrap_or(usual.orange_cool_down),
            scale_down: wait(node.get("scale_down"))?.unwrap_or(usual.scale_down),
            min_lag: node.get("min_lag").count(1..=1_000_000_000)?.unwrap_or(usual.min_lag),
            max_step: node.get("max_step").count(1..=1000)?.unwrap_or(usual.max_step),
        },
        add_partitions_up_to: node.get("add_partitions_up_to").count(1..=10_000)?,
    })
}
