//! Which tenant a message belongs to, and which tenants are the busiest.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use weir_core::{FairRule, Record, fingerprint};

use super::{Entry, State, Window, pacer::Pacer};
use crate::{BusyTenant, context::Context};

/// No tenant with more than one in this many of the messages is missed.
const COUNTERS: usize = 256;
const PERIOD: Duration = Duration::from_secs(5);
const LISTED: usize = 10;
const NAME_BYTES: usize = 100;

/// The frequent items of Misra and Gries: a count is never too high, and too low by at most one in `COUNTERS` of all.
#[derive(Default)]
pub(super) struct Tally {
    counts: HashMap<u64, (u64, Option<String>)>,
    has_overflowed: bool,
    since: Option<Instant>,
    /// Of the last whole period: each tenant's name and messages a second.
    rates: HashMap<u64, (String, f64)>,
}

#[inline]
pub(super) fn tenant_of(record: &Record, cx: &Context) -> u64 {
    cx.steering.fair.as_ref().map_or(0, |fair| fingerprint(&fair.by.read(record).unwrap_or_default()))
}

fn name_of(entry: &Entry, fair: &FairRule) -> String {
    let name = fair.by.read(&entry.message.record).unwrap_or_default();
    String::from_utf8_lossy(&name[..name.len().min(NAME_BYTES)]).into_owned()
}

impl Tally {
    pub fn count(&mut self, entry: &Entry, fair: &FairRule) {
        if self.counts.len() == COUNTERS && !self.counts.contains_key(&entry.tenant) {
            self.has_overflowed = true;
            return self.counts.retain(|_, (count, _)| {
                *count -= 1;
                *count > 0
            });
        }
        let (count, name) = self.counts.entry(entry.tenant).or_default();
        *count += 1;
        // Among a million tenants, most are gone again before they count twice.
        if name.is_none() && (*count > 1 || !self.has_overflowed) {
            *name = Some(name_of(entry, fair));
        }
    }

    fn survey(&mut self, now: Instant) {
        let time = now - *self.since.get_or_insert(now);
        // The first period is short, since someone may be waiting for it.
        if time >= PERIOD || self.rates.is_empty() && time >= PERIOD / 5 {
            let rate = |(tenant, (count, name)): (u64, (u64, Option<String>))| {
                Some((tenant, (name?, count as f64 / time.as_secs_f64())))
            };
            *self = Self {
                rates: self.counts.drain().filter_map(rate).collect(),
                since: Some(now),
                ..Self::default()
            };
        }
    }
}

impl Window {
    /// The rule for fair shares has changed.
    pub fn follow_fair_rule(&mut self, cx: &Context) {
        let ready = self.schedule.all_ready();
        ready.iter().for_each(|index| self.set_state(*index, State::Blocked));
        let share = self.partitions.share_of_group(cx.settings.partitions);
        self.schedule.set_pacer(cx.steering.fair.as_ref().map(|rule| Pacer::new(rule, share)));
        self.tenants = Tally::default();
        self.partitions
            .values_mut()
            .for_each(|partition| partition.track_tenants(cx.steering.fair.is_some()));
        for (_, entry) in &mut self.entries {
            entry.tenant = tenant_of(&entry.message.record, cx);
        }
        ready.into_iter().for_each(|index| self.make_ready(index));
    }

    pub fn survey_tenants(&mut self, cx: &Context, now: Instant) {
        self.schedule.survey(self.partitions.share_of_group(cx.settings.partitions), now);
        self.tenants.survey(now);
        self.partitions.values_mut().for_each(|partition| partition.forget_absent_tenants(&self.entries));
    }

    /// Whether its tenant has used up its rate.
    pub fn is_resting(&self, entry: &Entry) -> bool {
        self.schedule.is_resting(entry.tenant)
    }

    pub fn has_resting_tenants(&self) -> bool {
        self.schedule.next_rested().is_some()
    }

    /// Those with the most parked messages, and then those that ran the most.
    pub fn busiest_tenants(&self, cx: &Context) -> Vec<BusyTenant> {
        let Some(fair) = &cx.steering.fair else { return Vec::new() };
        let busy = |name: String, per_second| BusyTenant { name, per_second, parked: 0 };
        let rates = self.tenants.rates.iter();
        let mut all: HashMap<_, _> =
            rates.map(|(tenant, (name, rate))| (*tenant, busy(name.clone(), *rate))).collect();
        let mut parked = HashMap::<_, u64>::default();
        self.parked_tenants().for_each(|(tenant, count)| *parked.entry(tenant).or_default() += count);
        if parked.keys().any(|tenant| !all.contains_key(tenant)) {
            for entry in self.entries().filter(|entry| parked.contains_key(&entry.tenant)) {
                all.entry(entry.tenant).or_insert_with(|| busy(name_of(entry, fair), 0.0));
            }
        }
        all.iter_mut().for_each(|(tenant, busy)| busy.parked = parked.get(tenant).copied().unwrap_or(0));
        let mut all = Vec::from_iter(all.into_values());
        all.sort_by(|a, b| {
            b.parked.cmp(&a.parked).then(b.per_second.total_cmp(&a.per_second)).then(a.name.cmp(&b.name))
        });
        all.truncate(LISTED);
        all
    }
}
