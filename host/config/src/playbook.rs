//! A pipeline's `playbook` table.

use std::time::Duration;

use weir_brokers::Ability;
use weir_insight::playbook::Rules;

use crate::{
    broker::needing,
    reader::{Reader, table},
    units::{DAY, HOUR, MINUTE, SECOND, duration_name},
    values::{count, duration},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Playbook {
    pub rules: Rules,
    /// Up to how many partitions, over all of its topics, Weir may add some. `None` only advises.
    pub add_partitions_up_to: Option<usize>,
}

pub fn playbook() -> Reader<Playbook> {
    let usual = Rules::default();
    let wait = |default| duration(Duration::ZERO..=DAY).or(duration_name(default));
    table! {
        /// How often the pressure level is checked.
        interval: duration(2 * SECOND..=10 * MINUTE).or(duration_name(usual.interval)),
        /// The period of the moving average.
        average: duration(SECOND..=HOUR).or(duration_name(usual.average)),
        /// How long a pressure level lasts after its cause has gone.
        cool_down: table! {
            /// How long yellow lasts after its cause has gone.
            yellow: wait(usual.yellow_cool_down),
            /// How long orange lasts after its cause has gone.
            orange: wait(usual.orange_cool_down),
            => |_| Ok((yellow, orange))
        },
        /// After the return to green, the advised number of hosts is back to normal within this time.
        scale_down: wait(usual.scale_down),
        /// A lag below this never counts as a backlog, even while it grows.
        min_lag: count(1..=1_000_000_000).or(usual.min_lag),
        /// The most hosts that Weir advises beyond those that are running.
        max_step: count(1..=1000).or(usual.max_step),
        /// Lets Weir add the partitions that it advises, up to this many over all topics. Adding partitions
        /// moves keys between them.
        add_partitions_up_to: needing(Ability::AddPartitions, count(1..=10_000)).optional().unless_set("off"),
        => |_| {
            let (yellow_cool_down, orange_cool_down) = cool_down;
            let rules = Rules {
                interval, average, yellow_cool_down, orange_cool_down, scale_down, min_lag, max_step,
            };
            Ok(Playbook { rules, add_partitions_up_to })
        }
    }
}
