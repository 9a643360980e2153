//! What is parked, and when. Neither an outage nor a backlog of messages that all get their turn is a reason.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use weir_core::{Epoch, Grouping, Priority, Room};

use crate::{
    Action, Ordering, Ticket,
    action::Outbox,
    context::Context,
    ids::EntryIndex,
    retry::SUSPICIOUS_FAILURES,
    window::{
        Entry, Partition, State, Window,
        groups::{GroupId, MOST_FLOODS, key_allowance},
        valve,
    },
};

/// A message that fails only once is no reason, and nor are the first moments of an outage.
const FAILING_FOR: Duration = Duration::from_millis(200);
/// With no success since, too few keys may fail to look like an outage, and nothing else is in reach to tell.
const FAILING_ALONE_FOR: Duration = Duration::from_secs(2);
/// A tenant or class is a flood if it has one in this many of its partition's messages in the window.
const FLOOD_PARTS: usize = 16;
/// Reading a backlog twice is worth it if what lies behind would wait longer than this.
const TENANTS_WAIT: Duration = Duration::from_secs(1);
const CLASSES_WAIT: Duration = Duration::from_secs(15);
/// A pipeline that has just started is slower than it will be.
const CLASSES_PATIENCE: Duration = Duration::from_secs(2);
const MOST_GAPS: usize = 400;
/// Each commit holds the rule. A longer one is parked by the field's values instead.
const MOST_RULE_BYTES: usize = 600;

/// What the engine's other parts know at a survey.
pub(crate) struct Signs {
    pub outage: Outage,
    pub successes: u64,
    /// Messages whose calls have lasted far longer than others do.
    pub hanging: HashSet<Ticket>,
    /// At the latest pace.
    pub time_to_clear: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outage {
    None,
    Likely,
    /// Too few lanes are left to try. If those are stuck, only keys that lie behind them can show that it is over.
    Untestable,
}

impl Window {
    /// What to make of an outage that is suspected.
    pub fn outage(&self) -> Outage {
        let mut triable = self.entries().filter(|it| !matches!(it.state, State::Blocked | State::Stopped));
        if triable.nth(SUSPICIOUS_FAILURES - 1).is_some() { Outage::Likely } else { Outage::Untestable }
    }

    pub fn choose_parked(&mut self, signs: &Signs, outbox: &mut Outbox, cx: &Context, now: Instant) {
        self.flooded = self.partitions.sources().filter(|it| it.parking.floods().next().is_some()).count();
        for epoch in self.partitions.owned_sources() {
            if self.partitions.get(epoch).is_some_and(|partition| partition.parking.is_active()) {
                self.divide_among_groups(epoch, cx);
                self.after_returns(epoch, Default::default(), cx, now);
            }
            if !may_park(signs, cx) {
                continue;
            }
            let mut heads = self.blocked_heads(epoch, signs, cx, now);
            if heads.is_empty() {
                heads = self.heads_that_fill_floods(epoch, signs, now);
            }
            for head in heads {
                match self.partitions.get(epoch).and_then(|partition| partition.number) {
                    Some(_) => self.park_key(head, cx, now),
                    None => {
                        self.shelve_key(head, now).into_iter().for_each(|key| outbox.push(Action::Park(key)))
                    }
                }
            }
        }
        self.choose_floods(signs, cx, now);
    }

    /// Unlike a key on a queue, a flood needs no word to the source, so this may be done at any time.
    pub fn choose_floods(&mut self, signs: &Signs, cx: &Context, now: Instant) {
        let has_rule = cx.steering.fair.is_some() || cx.steering.priority.is_some();
        if has_rule && may_park(signs, cx) && signs.outage == Outage::None {
            for epoch in self.partitions.owned_sources() {
                for (grouping, value) in self.floods(epoch, signs, cx, now) {
                    self.park_flood(epoch, grouping, value, cx, now);
                }
            }
        }
    }

    /// The heads of the lanes that do not move, once they have outgrown their room together. The longest comes first.
    fn blocked_heads(&self, epoch: Epoch, signs: &Signs, cx: &Context, now: Instant) -> Vec<EntryIndex> {
        let Some(partition) = self.partitions.get(epoch) else { return Vec::new() };
        let (held, mut share) = (partition.held(), self.share_of(partition, cx));
        if partition.number.is_none() {
            // A queue sends no more than its prefetch.
            share = share.min(valve::share(cx.settings.window, false, cx.settings.partitions));
        }
        let has_floods = partition.parking.floods().next().is_some();
        let is_starved = partition.is_starved();
        let room = if is_starved { share.min(held).percent(12) } else { share.percent(12) };
        if !(held.reaches(share.percent(40)) || has_floods || is_starved)
            || !partition.inactive().reaches(room)
        {
            return Vec::new();
        }
        let mut lanes = HashMap::<_, (EntryIndex, Room)>::default();
        for index in partition.ledger.unfinished() {
            let entry = &self.entries[index];
            let Some(lane) = entry.link.lane().filter(|_| !entry.fresh) else { continue };
            if let Some((_, followers)) = lanes.get_mut(&lane) {
                followers.add(entry.weight);
            } else if entry.link.is_head() && self.is_blocking(index, signs, now) {
                lanes.insert(lane, (index, Room::default()));
            }
        }
        let all = lanes.values().map(|(_, followers)| *followers).fold(Room::default(), Room::plus);
        let allowance = key_allowance(share, partition.parked_keys().count().max(lanes.len()));
        let outgrows = |followers: &Room| followers.less(allowance) != Room::default();
        let mut lanes =
            Vec::from_iter(lanes.into_values().filter(|(_, it)| all.reaches(room) && outgrows(it)));
        lanes.sort_by_key(|(head, followers)| (Reverse(followers.bytes), self.entries[*head].serial));
        lanes.into_iter().map(|(head, _)| head).collect()
    }

    /// A flood's allowance can be filled by lanes that are small for the window. Then nothing more of it comes back.
    fn heads_that_fill_floods(&self, epoch: Epoch, signs: &Signs, now: Instant) -> Vec<EntryIndex> {
        let partition = self.partitions.get(epoch).filter(|it| it.parking.floods().next().is_some());
        let Some(Partition { ledger, parking, .. }) = partition else { return Vec::new() };
        let is_head = |entry: &Entry| entry.link.is_head() && !entry.fresh;
        let heads =
            ledger.unfinished().filter(|it| is_head(&self.entries[*it]) && self.is_blocking(*it, signs, now));
        let mut by_flood = BTreeMap::<GroupId, Vec<EntryIndex>>::new();
        for head in heads {
            for flood in self.followers(&self.entries[head]).filter_map(|index| self.entries[index].group) {
                by_flood.entry(flood).or_default().push(head);
            }
        }
        by_flood.retain(|flood, heads| parking.is_filled_by(*flood, heads.len()));
        Vec::from_iter(BTreeSet::from_iter(by_flood.into_values().flatten()))
    }

    fn is_blocking(&self, index: EntryIndex, signs: &Signs, now: Instant) -> bool {
        let entry = &self.entries[index];
        match &entry.tries.retry {
            Some(retry) if signs.outage == Outage::Untestable => retry.has_failed_for(FAILING_ALONE_FOR, now),
            // What an outage held up only waits for its next try.
            Some(retry) if retry.last_failed_in_an_outage() && entry.state != State::Stopped => false,
            Some(retry) if retry.has_seen_success(signs.successes) => retry.has_failed_for(FAILING_FOR, now),
            Some(retry) => retry.has_failed_for(FAILING_ALONE_FOR, now),
            None => entry.state == State::Running && signs.hanging.contains(&self.ticket(index)),
        }
    }

    /// The tenants, or else the classes, that keep the reader from what lies behind them.
    fn floods(&mut self, epoch: Epoch, signs: &Signs, cx: &Context, now: Instant) -> Vec<(Grouping, u64)> {
        let (steering, decodes) = (&cx.steering, cx.settings.decodes);
        let is_crowded = self.partitions.get(epoch).is_some_and(|partition| self.is_crowded(partition, cx));
        let Some(partition) = self.partitions.get_mut(epoch) else { return Vec::new() };
        let is_slow = is_crowded && signs.time_to_clear >= CLASSES_WAIT;
        partition.slow_since = is_slow.then(|| partition.slow_since.unwrap_or(now));
        let by_class = partition.slow_since.is_some_and(|since| now >= since + CLASSES_PATIENCE);
        let by_tenant = is_crowded && signs.time_to_clear >= TENANTS_WAIT;
        if !by_tenant
            && let Some(fair) = &steering.fair
            && let Some(left_behind) = self.left_behind(epoch)
        {
            let grouping = Grouping::Field { field: fair.by.clone(), decodes };
            return left_behind.into_iter().map(|tenant| (grouping.clone(), tenant)).collect();
        }

        let tenants = steering.fair.iter().filter(|_| by_tenant);
        let tenants = tenants.map(|fair| (Grouping::Field { field: fair.by.clone(), decodes }, false));
        let classes = steering.priority.iter().filter(|_| by_class).map(|rule| {
            let whole = Some(Grouping::Class { rule: rule.clone(), decodes });
            let whole = whole.filter(|whole| whole.stored_bytes() <= MOST_RULE_BYTES);
            (whole.unwrap_or_else(|| Grouping::Field { field: rule.from.clone(), decodes }), true)
        });
        let mut found = tenants.chain(classes).map(|(grouping, are_classes)| {
            let value_of = |entry: &Entry| match &grouping {
                _ if !are_classes => Some(entry.tenant),
                _ if entry.message.priority == Priority::Critical => None,
                Grouping::Class { .. } => Some(entry.message.priority as u64),
                _ => grouping.value_of(&entry.message.record),
            };
            Vec::from_iter(self.largest(epoch, value_of).into_iter().map(|value| (grouping.clone(), value)))
        });
        found.find(|floods| !floods.is_empty()).unwrap_or_default()
    }

    /// The tenants that others have overtaken so often that a commit could not list the gaps.
    fn left_behind(&self, epoch: Epoch) -> Option<Vec<u64>> {
        let partition =
            self.partitions.get(epoch).filter(|it| it.number.is_some() && it.parking.unlearnt.is_none())?;
        let is_gap = |entry: &Entry| {
            let is_overtaken = entry.message.record.offset < partition.untouched_from;
            is_overtaken
                && entry.group.is_none()
                && entry.message.record.offset >= partition.untouched_for(entry.tenant)
        };
        let has_many = partition.held().messages > MOST_GAPS
            && self.entries_of(partition).filter(|it| is_gap(it)).count() > MOST_GAPS;
        has_many
            .then(|| self.largest(epoch, |entry| is_gap(entry).then_some(entry.tenant)))
            .filter(|it| !it.is_empty())
    }

    fn is_crowded(&self, partition: &Partition, cx: &Context) -> bool {
        let groups = &partition.parking;
        let returned = groups.all.iter().map(|group| group.held).fold(Room::default(), Room::plus);
        let room = self.share_of(partition, cx).less(returned).percent(35);
        partition.number.is_some()
            && partition.ledger.unread(partition.end) > 0
            && groups.unlearnt.is_none()
            && groups.floods().count() < MOST_FLOODS
            && partition.held().less(returned).reaches(room.map(|room| room.max(2)))
    }

    /// Among the messages that the main reader brought, the values that have a large part.
    fn largest(&self, epoch: Epoch, value_of: impl Fn(&Entry) -> Option<u64>) -> Vec<u64> {
        let Some(partition) = self.partitions.get(epoch) else { return Vec::new() };
        let (mut counts, mut all) = (HashMap::<_, usize>::default(), 0);
        for entry in
            self.entries_of(partition).filter(|it| it.group.is_none() && !it.fresh && !it.is_undecoded())
        {
            all += 1;
            value_of(entry).into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
        }
        let mut large =
            Vec::from_iter(counts.into_iter().filter(|(_, count)| *count > 1 && count * FLOOD_PARTS >= all));
        large.sort_by_key(|(value, count)| (Reverse(*count), *value));
        large.truncate(MOST_FLOODS.saturating_sub(partition.parking.floods().count()));
        large.into_iter().map(|(value, _)| value).collect()
    }
}

fn may_park(signs: &Signs, cx: &Context) -> bool {
    signs.outage != Outage::Likely && !cx.steering.paused && cx.settings.ordering != Ordering::Partition
}
