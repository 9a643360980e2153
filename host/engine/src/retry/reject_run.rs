//! Tells a downstream that rejects everything from messages that deserve it.
//!
//! Only so many rejects become dead letters before a later call has to succeed. The others are held, and
//! run again.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::run::Run;
use crate::{CallId, Ticket};

const LONGEST_RUN: usize = 100;
const PROBE_GAP: Duration = Duration::from_secs(1);

/// When a message was held.
#[derive(Clone, Copy)]
pub(crate) struct Hold {
    latest_call: CallId,
    outages: u32,
}

#[derive(Default)]
pub(crate) struct RejectRun {
    /// Of first rejects.
    run: Run<LONGEST_RUN>,
    /// For each dead letter that no success has followed, the latest call when it was rejected.
    letters: VecDeque<CallId>,
    /// The latest call when a success ended a full run. Those up to it may still have met the outage.
    last_doubted: Option<CallId>,
    /// How often a held message went on to succeed, which shows that its run was an outage.
    outages: u32,
    held: VecDeque<(CallId, Ticket)>,
    /// Set from the first hold until nothing is held or probed any more.
    next_probe: Option<Instant>,
    pub probe: Option<Ticket>,
}

impl RejectRun {
    /// Returns a hold, unless the message may become a dead letter. `earlier` is its last one.
    pub fn rejected(&mut self, call: CallId, latest_call: CallId, earlier: Option<Hold>) -> Option<Hold> {
        let hold = Hold { latest_call, outages: self.outages };
        if Some(call) <= self.last_doubted {
            return Some(hold);
        }
        if let Some(earlier) = earlier.filter(|earlier| earlier.outages == self.outages) {
            let is_poison = self.run.has_success_after(earlier.latest_call) || !self.run.is_unbroken();
            return (!is_poison).then_some(hold);
        }
        self.run.failed(call);
        if self.letters.len() >= LONGEST_RUN {
            return Some(hold);
        }
        self.letters.push_back(latest_call);
        None
    }

    pub fn hold(&mut self, ticket: Ticket, hold: Hold, now: Instant) {
        self.held.push_back((hold.latest_call, ticket));
        self.next_probe.get_or_insert(now + PROBE_GAP);
    }

    /// Returns the held messages that are to run again.
    pub fn succeeded(&mut self, call: CallId, latest_call: CallId) -> Vec<Ticket> {
        self.run.succeeded(call);
        if self.letters.len() >= LONGEST_RUN && self.letters.front().is_some_and(|first| *first < call) {
            self.last_doubted = Some(latest_call);
        }
        while self.letters.pop_front_if(|latest_call| *latest_call < call).is_some() {}
        self.release(self.held.partition_point(|(latest_call, _)| *latest_call < call))
    }

    /// A message that was held has succeeded. The others start afresh, in case the outage comes back.
    pub fn recovered(&mut self, hold: Hold) -> Vec<Ticket> {
        if hold.outages != self.outages {
            return Vec::new();
        }
        self.outages = self.outages.wrapping_add(1);
        self.release_all()
    }

    /// What is to run again now: one probe, or all if the run has been broken after all.
    /// The last probe must have come back.
    pub fn due(&mut self, now: Instant) -> Vec<Ticket> {
        if self.next_probe.is_none_or(|at| now < at) {
            return Vec::new();
        }
        self.next_probe = (!self.held.is_empty()).then_some(now + PROBE_GAP);
        let due =
            if self.run.is_unbroken() { self.release(self.held.len().min(1)) } else { self.release_all() };
        self.probe = due.first().copied();
        due
    }

    pub fn release_all(&mut self) -> Vec<Ticket> {
        self.release(self.held.len())
    }

    pub fn retain(&mut self, is_held: impl Fn(Ticket) -> bool) {
        self.held.retain(|(_, ticket)| is_held(*ticket));
    }

    pub fn is_holding(&self) -> bool {
        self.next_probe.is_some()
    }

    /// Whether the downstream seems to reject everything.
    pub fn opens_breaker(&self) -> bool {
        self.is_holding() && self.run.is_unbroken()
    }

    fn release(&mut self, count: usize) -> Vec<Ticket> {
        if count == 0 {
            return Vec::new();
        }
        self.held.drain(..count).map(|(_, ticket)| ticket).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reject_that_was_under_way_when_the_outage_ended_gets_another_try() {
        let mut run = RejectRun::default();
        assert!((0..100).all(|call| run.rejected(CallId(call), CallId(call), None).is_none()));
        let probed = run.rejected(CallId(100), CallId(100), None);
        run.succeeded(CallId(102), CallId(103));

        assert!(run.rejected(CallId(101), CallId(103), probed).is_some());
        let late = run.rejected(CallId(103), CallId(103), None);
        assert!(late.is_some());
        assert!(run.rejected(CallId(104), CallId(104), late).is_none(), "now it is poison");
    }
}
