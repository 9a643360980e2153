//! Fair shares between tenants.

use weir_core::FairRule;
use weir_engine::control::{RATES, WEIGHTS, fair_problem};

use crate::{
    degradation::field,
    reader::{Reader, map_of, table},
    values::{count, number},
};

pub fn fair() -> Reader<FairRule> {
    let per_second = || number("messages a second", RATES);
    table! {
        /// Where a message names its tenant. Messages that lack it are one tenant.
        by: field().required("\"header:tenant\""),
        /// Turns in a round, for up to 1,000 tenants, as in `{ acme = 3 }`. Every other tenant has one.
        weights: map_of(count(WEIGHTS)).takes("table of 1 to 1,000"),
        /// The most messages a second for each tenant, over the whole group.
        rate: per_second().optional(),
        /// Up to 1,000 tenants with a rate of their own, as in `{ trial = 10 }`.
        rates: map_of(per_second()).takes("table of rates"),
        => |node| {
            let rule = FairRule { by, weights: weights.into_iter().collect(), rate, rates: rates.into_iter().collect() };
            fair_problem(&rule).map_or(Ok(rule), |problem| Err(node.error(problem)))
        }
    }
}
