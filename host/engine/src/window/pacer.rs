//! Each tenant's weight and rate, and when one that has used its rate may go on.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use weir_core::{FairRule, fingerprint};

use super::turns::Terms;

/// A tenant may catch up on this much unused time, so that a coarse timer does not lower its rate.
const BURST: Duration = Duration::from_millis(50);
const MOST_TENANTS: usize = 100_000;

pub(super) struct Pacer {
    weights: HashMap<u64, u32>,
    rates: HashMap<u64, f64>,
    usual_rate: Option<f64>,
    /// This host's part of each rate.
    pub share: f64,
    /// When each tenant's next message is due, and whether it rests until then.
    due: HashMap<u64, (Instant, bool)>,
    resting: BTreeSet<(Instant, u64)>,
}

impl Pacer {
    pub fn new(rule: &FairRule, share: f64) -> Self {
        let tenant = |name: &String| fingerprint(name.as_bytes());
        Self {
            weights: rule.weights.iter().map(|(name, weight)| (tenant(name), *weight)).collect(),
            rates: rule.rates.iter().map(|(name, rate)| (tenant(name), *rate)).collect(),
            usual_rate: rule.rate,
            share,
            due: HashMap::default(),
            resting: BTreeSet::new(),
        }
    }

    pub fn terms(&self, tenant: u64) -> Terms {
        let is_resting = self.due.get(&tenant).is_some_and(|(_, is_resting)| *is_resting);
        Terms { weight: self.weights.get(&tenant).copied().unwrap_or(1), is_resting }
    }

    /// Counts one message. True if the tenant must rest now.
    pub fn spend(&mut self, tenant: u64, now: Instant) -> bool {
        let Some(rate) = self.rates.get(&tenant).copied().or(self.usual_rate) else { return false };
        let gap = Duration::try_from_secs_f64(1.0 / (rate * self.share)).unwrap_or_default();
        let (due, is_resting) = self.due.entry(tenant).or_insert((now, false));
        *due = (*due + BURST).max(now) + gap - BURST;
        *is_resting = *due > now;
        self.resting.extend(is_resting.then_some((*due, tenant)));
        *is_resting
    }

    pub fn next_rested(&self) -> Option<Instant> {
        self.resting.first().map(|(at, _)| *at)
    }

    /// With too many to remember, those that are due next go on early.
    pub fn pop_rested(&mut self, now: Instant) -> Option<u64> {
        self.next_rested().filter(|at| *at <= now || self.resting.len() > MOST_TENANTS)?;
        let (_, tenant) = self.resting.pop_first()?;
        self.due.entry(tenant).and_modify(|(_, is_resting)| *is_resting = false);
        Some(tenant)
    }

    pub fn forget_quiet(&mut self, now: Instant) {
        let is_crowded = self.due.len() > 2 * MOST_TENANTS;
        self.due.retain(|_, (due, is_resting)| *is_resting || !is_crowded && now < *due + BURST);
    }
}
