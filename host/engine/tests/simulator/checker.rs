//! The promises, checked from outside the engine.

use std::collections::{HashMap, HashSet};

use weir_core::{Checkpoint, Delivery, Epoch, Offset, Record, Room};
use weir_engine::Ordering;

use crate::{
    broker::{Log, has_stuck_key, is_critical, is_filtered, number_of},
    downstream::Outage,
    scenario::{JSON_GROWTH, LARGEST_PAYLOAD, Scenario},
};

/// A record: the index of its log, and its offset there.
pub type Place = (usize, Offset);
type Lane = (Epoch, Option<Box<[u8]>>);

/// How much of a lane's order the operator has given up, when a message starts.
#[derive(Clone, Copy)]
pub enum Licence {
    None,
    /// Order holds on each side of this cut.
    Across(Offset),
    Any,
}

impl Licence {
    fn binds(self, one: Offset, other: Offset) -> bool {
        match self {
            Self::None => true,
            Self::Across(cut) => (one < cut) == (other < cut),
            Self::Any => false,
        }
    }
}

pub struct Checker {
    scenario: Scenario,
    /// Its effect happened, or its copy was acknowledged.
    finished: HashSet<Place>,
    /// Dropped or deferred at some time, perhaps from the middle of its lane.
    shed: HashSet<Place>,

    last_dispatched: HashMap<Lane, Offset>,
    running: HashMap<Lane, Vec<Offset>>,
    pub repeats: usize,
    pub has_parked: bool,
    /// By host: how many more sound messages it may give up on.
    wrong_letters_left: Vec<usize>,
}

impl Checker {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            wrong_letters_left: vec![0; scenario.hosts],
            scenario,
            finished: HashSet::new(),
            shed: HashSet::new(),
            last_dispatched: HashMap::new(),
            running: HashMap::new(),
            repeats: 0,
            has_parked: false,
        }
    }

    fn lane(&self, epoch: Epoch, record: &Record) -> Option<Lane> {
        match self.scenario.settings.ordering {
            Ordering::Key => record.key.clone().map(|key| (epoch, Some(key))),
            Ordering::Partition => Some((epoch, None)),
            Ordering::None => None,
        }
    }

    /// Promise 2: all before it in its lane is finished, and an owner runs an unbroken tail of the lane.
    pub fn dispatched(
        &mut self,
        index: usize,
        log: &Log,
        epoch: Epoch,
        delivery: &Delivery,
        licence: Licence,
    ) {
        let record = &delivery.message.record;
        assert!(!is_filtered(record, &self.scenario), "a filtered message ran");
        let is_read = record.decoded.is_some() || !(self.scenario.settings.decodes && record.is_framed());
        assert!(
            is_read || delivery.is_framed || self.scenario.steered,
            "a framed message ran without its JSON"
        );
        let Some(lane) = self.lane(epoch, record) else { return };
        let binds = |other: Offset| licence.binds(other, record.offset);
        let running = self.running.entry(lane.clone()).or_default();
        assert!(!running.iter().copied().any(binds), "two messages of one lane run at once");
        running.push(record.offset);
        let earlier =
            log.records.iter().rev().filter(|other| other.offset < record.offset && binds(other.offset));
        let before: Vec<_> = earlier
            .filter(|other| {
                self.lane(epoch, other).as_ref() == Some(&lane) && !is_filtered(other, &self.scenario)
            })
            .map(|other| other.offset)
            .collect();
        for before in &before {
            assert!(self.finished.contains(&(index, *before)), "{} overtook {before}", record.offset);
        }
        if let Some(last) = self.last_dispatched.insert(lane, record.offset)
            && !self.scenario.clears_backlog
        {
            let skipped =
                before.iter().any(|between| *between > last && !self.shed.contains(&(index, *between)));
            assert!(last <= record.offset && !skipped, "the lane jumped from {last} to {}", record.offset);
        }
    }

    /// An outage begins, or a host that starts anew meets one.
    pub fn meets_outage(&mut self, host: usize, outage: Outage) {
        let bound = match outage {
            Outage::Unavailable => 0,
            Outage::Fails => 7,
            Outage::Rejects => 100,
        };
        // The degraded handler has a breaker of its own.
        self.wrong_letters_left[host] += bound * (1 + usize::from(self.scenario.steered));
    }

    /// Promise 5: an outage makes few dead letters, and none if the downstream says that it is down.
    pub fn gave_up_on_sound_message(&mut self, host: usize, number: usize) {
        let left = &mut self.wrong_letters_left[host];
        *left = left.checked_sub(1).unwrap_or_else(|| panic!("sound message {number} was given up on"));
    }

    /// Promise 6: a critical message is never shed.
    pub fn shed(&mut self, place: Place, record: &Record) {
        assert!(!is_critical(record), "critical message {} was shed", number_of(record));
        self.shed.insert(place);
    }

    pub fn returned(&mut self, epoch: Epoch, record: &Record) {
        if let Some(lane) = self.lane(epoch, record) {
            self.running.entry(lane).or_default().retain(|offset| *offset != record.offset);
        }
    }

    pub fn finish(&mut self, place: Place) {
        if !self.finished.insert(place) {
            // To get a stuck key out of the way, what was shed or ran out of turn may be read again.
            let is_excused = self.scenario.steered
                && self.has_parked
                && (self.shed.contains(&place) || self.scenario.clears_backlog);
            assert!(!self.scenario.gentle || is_excused, "{place:?} was repeated without a crash");
            self.repeats += 1;
        }
    }

    /// Promise 5: a key that fails holds up no other, so the simulated downstream can wait for this.
    pub fn has_finished_healthy_keys(&self, logs: &[Log]) -> bool {
        logs.iter().enumerate().filter(|(_, log)| log.side.is_none()).all(|(index, log)| {
            let is_excused =
                |record| has_stuck_key(record, &self.scenario) || is_filtered(record, &self.scenario);
            log.records
                .iter()
                .all(|record| is_excused(record) || self.finished.contains(&(index, record.offset)))
        })
    }

    /// Promise 1: no commit covers an unfinished message.
    pub fn committing(&self, index: usize, log: &Log, checkpoint: &Checkpoint) {
        assert!(checkpoint.next >= log.commit.0, "the commit went backwards");
        assert!(checkpoint.next <= log.end, "the commit is past the log's end");
        for record in log.records.iter().filter(|record| !is_filtered(record, &self.scenario)) {
            let offset = record.offset;
            if checkpoint.has_finished(record) {
                assert!(self.finished.contains(&(index, offset)), "message {} is lost", number_of(record));
            }
        }
    }

    /// Promise 3: the window holds, give or take the one record that it admits at any size.
    pub fn holding(&self, held: Room, calls: usize, parked_groups: usize) {
        let settings = &self.scenario.settings;
        // A full window that waits for parked messages lets one of each group in, and a stuck record may pass its end.
        let extra =
            if self.has_parked { 2 * settings.partitions + parked_groups.saturating_sub(1) } else { 0 };
        let held = held.less(Room { messages: extra, bytes: (1 + extra) * (LARGEST_PAYLOAD + 1000) });
        assert!(held.messages <= settings.window.messages, "{held:?} is over the window");
        // A rewrite is held beside its original, and the degraded handler has permits of its own.
        let factor = 1 + usize::from(self.scenario.steered);
        // JSON takes as much again. The batches under way may add their shares, and a last message each.
        let json =
            usize::from(settings.decodes) * (2 * settings.window.bytes + 5 * JSON_GROWTH * LARGEST_PAYLOAD);
        assert!(
            held.bytes <= factor * (settings.window.bytes + 2 * LARGEST_PAYLOAD) + json,
            "{held:?} is over the window"
        );
        assert!(calls <= factor * self.scenario.concurrency, "{calls} calls at once");
    }
}
