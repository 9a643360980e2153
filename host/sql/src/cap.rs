//! How many connections a pool may have now.
//!
//! The cap grows from the pool's first use, so that a fleet that starts on a backlog does not meet
//! the database with all its connections at once. Unless `pool_max` is set, it is also the pool's
//! share of what the whole fleet may take. Hosts need not know of each other for that: each pool
//! asks the server who is connected.

use std::time::{Duration, Instant};

use crate::SqlGrant;

const CENSUS_INTERVAL: Duration = Duration::from_secs(1);
/// How long a pool stays at its size after the server refused it one more connection.
const REFUSAL_WAIT: Duration = Duration::from_secs(1);
/// For a server that does not say who is connected.
const BLIND_SHARE: usize = 10;

/// A server's connections at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Census {
    pub limit: usize,
    pub all: usize,
    /// Those of `allow.sql` pools, on any host.
    pub fleet: usize,
    pub pools: usize,
}

pub(crate) struct Cap {
    min: usize,
    max: usize,
    warm_up: Duration,
    first_use: Option<Instant>,
    /// None if `pool_max` is set.
    share: Option<Share>,
    /// A lower cap, and when it ends.
    hold: Option<(usize, Instant)>,
}

struct Share {
    fair: usize,
    /// At most one more than the pool has, so that pools that grow together see each other in time.
    allowed: usize,
    counted_at: Option<Instant>,
}

impl Cap {
    pub fn new(grant: &SqlGrant) -> Self {
        let max = grant.pool_max.unwrap_or(SqlGrant::DEFAULT_POOL_MAX);
        let share = grant.pool_max.is_none().then_some(Share { fair: max, allowed: 1, counted_at: None });
        Self { min: grant.pool_min, max, warm_up: grant.warm_up, first_use: None, share, hold: None }
    }

    /// What the pool can grow to.
    pub fn max(&self) -> usize {
        self.share.as_ref().map_or(self.max, |share| share.fair.min(self.max))
    }

    pub fn at(&mut self, now: Instant) -> usize {
        let warmed = now - *self.first_use.get_or_insert(now);
        let part = if warmed >= self.warm_up { 1.0 } else { warmed.div_duration_f64(self.warm_up) };
        let warm = self.min + ((self.max - self.min) as f64 * part) as usize;
        let held = self.hold.filter(|(_, until)| now < *until).map(|(cap, _)| cap);
        let allowed = self.share.as_ref().map(|share| share.allowed);
        [held, allowed].into_iter().flatten().fold(warm, usize::min)
    }

    /// Whether the caller should take a census. Only one caller in each interval hears yes for an old connection.
    pub fn claim_census(&mut self, is_new_connection: bool, now: Instant) -> bool {
        let Some(share) = &mut self.share else { return false };
        let is_due = is_new_connection || share.counted_at.is_none_or(|at| now - at >= CENSUS_INTERVAL);
        if is_due {
            share.counted_at = Some(now);
        }
        is_due
    }

    /// The fleet gets a third of the server's connections, and at most half of those that others leave free.
    pub fn counted(&mut self, census: Option<Census>, open: usize, now: Instant) {
        let Some(share) = &mut self.share else { return };
        let Some(census) = census else {
            (share.fair, share.allowed) = (BLIND_SHARE, BLIND_SHARE);
            return;
        };
        // Behind a pooler, the server does not see this pool's connections.
        let (fleet, pools) = (census.fleet.max(open), census.pools.max(1));
        let free = census.limit.saturating_sub(census.all.saturating_sub(fleet));
        let budget = (census.limit / 3).min(free / 2).max(1);
        share.fair = (budget / pools).max(1);
        share.allowed = share.fair.min(open + usize::from(fleet < budget)).max(1);
        if pools > budget {
            // Not even one each, so pools take turns.
            self.hold = Some((0, now + CENSUS_INTERVAL.mul_f64(0.5 + fastrand::f64())));
        }
    }

    /// The pool gave idle connections back, and others may have taken their place.
    pub fn shrunk(&mut self, open: usize) {
        if let Some(share) = &mut self.share {
            share.allowed = share.allowed.min(open + 1);
        }
    }

    pub fn refused(&mut self, open: usize, now: Instant) {
        self.hold = Some((open, now + REFUSAL_WAIT));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cap(pool_max: Option<usize>) -> Cap {
        let (url, warm_up) = (String::new(), Duration::ZERO);
        Cap::new(&SqlGrant { url, read_only: false, pool_min: 1, pool_max, warm_up })
    }

    /// Busy pools on a server that allows 100 connections. Returns what each has in the end.
    fn settle(pools: &mut [(Cap, usize)], others: usize) -> Vec<usize> {
        let now = Instant::now();
        for index in (0..pools.len()).cycle().take(100 * pools.len()) {
            pools[index].1 = pools[index].0.at(now);
            let fleet = pools.iter().map(|pool| pool.1).sum();
            let seen = pools.iter().filter(|pool| pool.1 > 0).count();
            let (cap, open) = &mut pools[index];
            cap.counted(Some(Census { limit: 100, all: others + fleet, fleet, pools: seen }), *open, now);
            *open = cap.at(now).min(*open);
        }
        pools.iter().map(|pool| pool.1).collect()
    }

    #[test]
    fn pools_share_a_third_of_the_server_and_make_room_for_newcomers() {
        let mut pools = vec![(cap(None), 0)];
        assert_eq!(settle(&mut pools, 0), [33]);
        pools.extend([(cap(None), 0), (cap(None), 0)]);
        assert_eq!(settle(&mut pools, 0), [11, 11, 11]);
        assert_eq!(settle(&mut pools, 88), [2, 2, 2]);
    }

    #[test]
    fn more_pools_than_connections_take_turns() {
        let mut pools: Vec<_> = (0..80).map(|_| (cap(None), 0)).collect();
        let open = settle(&mut pools, 0);
        assert_eq!(open.iter().sum::<usize>(), 33, "{open:?}");
        let later = Instant::now() + 2 * CENSUS_INTERVAL;
        assert!(pools.iter_mut().all(|pool| pool.0.at(later) == 1));
    }

    #[test]
    fn a_pool_max_that_is_set_holds() {
        assert_eq!(settle(&mut [(cap(Some(80)), 0)], 0), [80]);
    }
}
