//! The handler and what it calls.

use std::time::{Duration, Instant};

use fastrand::Rng;
use weir_core::{Delivery, Reason};
use weir_engine::Verdict;

use crate::{
    broker::{Number, number_of},
    scenario::{Scenario, pick},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Nature {
    /// Fails this many more times, which is fewer than its attempts.
    Healthy(u32),
    Fails,
    Rejected,
    Traps,
}

pub struct Downstream {
    natures: Vec<Nature>,
    flaky_percent: u8,
    disguises_outages: bool,
    outage: Option<(Instant, Outage)>,
}

/// What every message gets in an outage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    Unavailable,
    Fails,
    Rejects,
}

impl Downstream {
    pub fn new(scenario: &Scenario, rng: &mut Rng) -> Self {
        let nature = |_| match rng.u8(..100) {
            roll if roll < scenario.poison_percent => {
                pick(rng, [Nature::Fails, Nature::Rejected, Nature::Traps])
            }
            roll if roll < scenario.flaky_percent => {
                Nature::Healthy(rng.u32(..scenario.settings.retry.attempts))
            }
            _ => Nature::Healthy(0),
        };
        let natures = (0..scenario.messages).map(nature).collect();
        Self {
            natures,
            flaky_percent: scenario.flaky_percent,
            disguises_outages: scenario.disguises_outages,
            outage: None,
        }
    }

    pub fn go_down(&mut self, until: Instant, rng: &mut Rng) -> Outage {
        let disguise = pick(rng, [Outage::Fails, Outage::Rejects]);
        self.outage.insert((until, if self.disguises_outages { disguise } else { Outage::Unavailable })).1
    }

    pub fn outage(&self, now: Instant) -> Option<Outage> {
        self.outage.filter(|(until, _)| now < *until).map(|(_, outage)| outage)
    }

    pub fn is_poison(&self, number: Number) -> bool {
        !matches!(self.natures[number], Nature::Healthy(_))
    }

    /// Any call that shares an instance may lose it, and one that traps always does until it runs apart.
    pub fn interrupts(&self, deliveries: &[Delivery], rng: &mut Rng) -> bool {
        let traps = |each: &Delivery| self.natures[number_of(&each.message.record)] == Nature::Traps;
        !deliveries.iter().any(|each| each.runs_apart)
            && (deliveries.iter().any(traps) || rng.u8(..200) < self.flaky_percent)
    }

    pub fn call(&mut self, numbers: &[Number], rng: &mut Rng, now: Instant) -> Vec<Verdict> {
        let all = |verdict| vec![verdict; numbers.len()];
        if let Some(outage) = self.outage(now) {
            let (reason, after) = (Reason::plain("down"), rng.bool().then_some(Duration::from_millis(300)));
            return all(match outage {
                Outage::Unavailable => {
                    pick(rng, [Verdict::Unavailable { reason, after }, Verdict::StoreDown])
                }
                Outage::Fails => Verdict::Retry { reason, after },
                Outage::Rejects => Verdict::Reject { reason, reached_downstream: true },
            });
        }
        if numbers.iter().any(|number| self.natures[*number] == Nature::Traps) {
            return all(Verdict::Faulted { reason: Reason::plain("trap") });
        }
        let verdicts: Vec<_> = numbers.iter().map(|number| self.verdict(*number, rng)).collect();
        let rolls_back = rng.bool() && verdicts.iter().any(|verdict| *verdict != Verdict::Done);
        if rolls_back { Verdict::after_rollback(verdicts) } else { verdicts }
    }

    fn verdict(&mut self, number: Number, rng: &mut Rng) -> Verdict {
        let retry = Verdict::Retry { reason: Reason::plain("failed"), after: None };
        match &mut self.natures[number] {
            _ if rng.u8(..200) < self.flaky_percent => pick(rng, [Verdict::DuplicateRuns, Verdict::Evicted]),
            Nature::Healthy(0) => Verdict::Done,
            Nature::Healthy(failures) => {
                *failures -= 1;
                retry
            }
            Nature::Fails | Nature::Traps => retry,
            Nature::Rejected => {
                Verdict::Reject { reason: Reason::plain("rejected"), reached_downstream: rng.bool() }
            }
        }
    }
}
