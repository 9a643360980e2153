//! What a group should do about its backlog: its level, and how many hosts and partitions it needs.
//!
//! Every host runs a playbook on the same figures of the whole group. The advice is slow to fall,
//! since scaling costs a rebalance; the guidance for an engine falls as soon as its cause is gone.
//! Time is a `Duration` since any fixed moment.

mod advice;
mod history;
mod levels;
mod rehearsal;
mod replicas;
mod scaling;
mod signs;

use std::time::Duration;

use weir_core::Level;
use weir_engine::Guidance;

pub use self::{
    advice::{Advice, Sign},
    history::{Outlook, PERIOD, Period, Recorder, Training},
    rehearsal::{Rehearsal, rehearse},
    replicas::replicas,
};
use self::{levels::Levels, scaling::Scaling};

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// Between checks. A surge is looked for twice as often.
    pub interval: Duration,
    /// Of the moving average.
    pub average: Duration,
    pub yellow_cool_down: Duration,
    pub orange_cool_down: Duration,
    /// How long the way back down may take, once the level is green.
    pub scale_down: Duration,
    /// A smaller lag is no backlog, however it moves.
    pub min_lag: u64,
    /// The most hosts advised beyond those that run.
    pub max_step: usize,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(10),
            average: Duration::from_mins(5),
            yellow_cool_down: Duration::from_mins(10),
            orange_cool_down: Duration::from_mins(5),
            scale_down: Duration::from_mins(5),
            min_lag: 100,
            max_step: 4,
        }
    }
}

/// The whole group, now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// Of the source topics: a replay that waits must not be the reason why it waits.
    pub lag: u64,
    pub oldest_age: Duration,
    pub produced_per_second: f64,
    pub finished_per_second: f64,
    /// Of those, what was not shed or given up.
    pub succeeded_per_second: f64,
    pub sla: Duration,
    pub retention: Option<Duration>,
    pub hosts: usize,
    pub partitions: usize,
    /// Every host reads every queue, so their number is no limit.
    pub hosts_share_queues: bool,
    /// The downstream is the limit, or the pipeline is paused.
    pub more_hosts_are_no_help: bool,
    pub outlook: Outlook,
}

pub struct Playbook {
    rules: Rules,
    levels: Levels,
    scaling: Scaling,
    advice: Advice,
}

impl Playbook {
    pub fn new(rules: Rules) -> Self {
        Self { rules, levels: Levels::default(), scaling: Scaling::default(), advice: Advice::default() }
    }

    /// Takes over from a host that has run for longer. One that was added under pressure would
    /// otherwise take the enlarged group for the usual one.
    pub fn resume(rules: Rules, advice: Advice, now: Duration) -> Self {
        Self {
            rules,
            levels: Levels::resume(advice.sign, now),
            scaling: Scaling::resume(&advice, now),
            advice,
        }
    }

    pub fn advice(&self) -> &Advice {
        &self.advice
    }

    /// Call it about once a second, and at least twice an interval.
    pub fn observe(&mut self, reading: &Reading, now: Duration) -> Guidance {
        let checked = self.levels.look(&self.rules, reading, now);
        let present = self.levels.present(&self.rules, reading);
        if checked {
            self.advice = Advice {
                level: self.levels.level(),
                sign: self.levels.sign(),
                baseline_lag: reading.outlook.baseline_lag,
                abnormal: signs::is_abnormal(&self.rules, reading),
                forecast_per_second: reading.outlook.forecast_per_second,
                ..self.advice.clone()
            };
            self.scaling.advise(&mut self.advice, &self.rules, reading, self.levels.is_losing_ground(), now);
        }
        let level = present.min(self.advice.level);
        Guidance { level, replays_wait: level >= Level::Orange && reading.lag >= self.rules.min_lag }
    }
}
