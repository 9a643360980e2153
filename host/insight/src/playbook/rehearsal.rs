//! Plays a traffic history to a model group, scaled once by the playbook and once by bare thresholds.
//!
//! The group's four hosts can just serve the traffic's 90th percentile, messages arrive evenly
//! within a period, and an autoscaler applies the advice at fixed times. There is no baseline or
//! forecast, and the SLA and the rules are the defaults.

use std::{collections::VecDeque, time::Duration};

use serde::Serialize;
use weir_core::Level;

use super::{
    PERIOD, Playbook, Reading, Rules,
    scaling::scaled,
    signs::{Figures, level_of},
};

const HOSTS: usize = 4;
const PARTITIONS: usize = 32;
const HOST_PER_SECOND: f64 = 250.0;
const SLA: Duration = Duration::from_mins(5);
const STEP: Duration = Duration::from_secs(5);
const STEPS_PER_PERIOD: u64 = PERIOD.as_secs() / STEP.as_secs();
/// Keeps the lag a number that can be counted, whatever the file holds.
const MOST_TIMES_SERVED: f64 = 1e6;
/// Fifteen minutes.
const SURGE_PERIODS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rehearsal {
    pub scaling_changes: u64,
    pub raw_scaling_changes: u64,
    /// Times that traffic stayed above what the four hosts can serve for 15 minutes or more.
    pub surges: usize,
    /// Those with a level above green in their first 15 minutes.
    pub surges_escalated: usize,
    pub mean_hosts: f64,
    pub raw_mean_hosts: f64,
}

/// Each value is the traffic of five minutes, in any unit.
pub fn rehearse(values: &[f64], scaled_every: Duration) -> Rehearsal {
    let mut sorted: Vec<_> = values.iter().copied().filter(|value| *value > 0.0).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let served = sorted.get(sorted.len() * 9 / 10).copied().unwrap_or(1.0);
    let rates: Vec<_> = values
        .iter()
        .map(|value| (value / served).min(MOST_TIMES_SERVED) * HOSTS as f64 * HOST_PER_SECOND)
        .collect();

    let rules = Rules::default();
    let mut playbook = Playbook::new(rules.clone());
    let smoothed = play(&rates, scaled_every, |reading, now| {
        playbook.observe(reading, now);
        (playbook.advice().level, playbook.advice().replicas.max(HOSTS))
    });
    let raw = play(&rates, scaled_every, |reading, _| {
        let figures = Figures::of(reading, reading.produced_per_second - reading.finished_per_second);
        let level = level_of(figures.sign(&rules, reading, Level::Green));
        (level, scaled(HOSTS, level))
    });

    let periods: Vec<_> = values.iter().map(|value| *value > served).zip(smoothed.escalated).collect();
    let surges = || periods.chunk_by(|a, b| a.0 == b.0).filter(|run| run[0].0 && run.len() >= SURGE_PERIODS);
    Rehearsal {
        scaling_changes: smoothed.changes,
        raw_scaling_changes: raw.changes,
        surges: surges().count(),
        surges_escalated: surges().filter(|run| run[..SURGE_PERIODS].iter().any(|period| period.1)).count(),
        mean_hosts: smoothed.mean_hosts,
        raw_mean_hosts: raw.mean_hosts,
    }
}

struct Played {
    changes: u64,
    mean_hosts: f64,
    /// For each period, whether it saw a level above green.
    escalated: Vec<bool>,
}

fn play(
    rates: &[f64],
    scaled_every: Duration,
    mut advise: impl FnMut(&Reading, Duration) -> (Level, usize),
) -> Played {
    let mut played = Played { changes: 0, mean_hosts: 0.0, escalated: Vec::new() };
    let (mut backlog, mut hosts, mut now) = (Backlog::default(), HOSTS, Duration::ZERO);
    for &produced_per_second in rates {
        let mut escalated = false;
        for _ in 0..STEPS_PER_PERIOD {
            now += STEP;
            let finished = backlog.step(produced_per_second, hosts as f64 * HOST_PER_SECOND);
            let reading = Reading {
                lag: backlog.lag as u64,
                oldest_age: STEP * backlog.arrivals.len() as u32,
                produced_per_second,
                finished_per_second: finished,
                sla: SLA,
                hosts,
                partitions: PARTITIONS,
                ..Reading::default()
            };
            let (level, replicas) = advise(&reading, now);
            escalated |= level > Level::Green;
            if now.as_secs().is_multiple_of(scaled_every.as_secs()) && replicas != hosts {
                (hosts, played.changes) = (replicas, played.changes + 1);
            }
            played.mean_hosts += hosts as f64 / (rates.len() as u64 * STEPS_PER_PERIOD) as f64;
        }
        played.escalated.push(escalated);
    }
    played
}

#[derive(Default)]
struct Backlog {
    /// What is left of each step's messages, oldest first.
    arrivals: VecDeque<f64>,
    lag: f64,
}

impl Backlog {
    /// Returns the messages finished a second.
    fn step(&mut self, produced_per_second: f64, capacity_per_second: f64) -> f64 {
        let [arrived, capacity] =
            [produced_per_second, capacity_per_second].map(|rate| rate * STEP.as_secs_f64());
        self.arrivals.push_back(arrived);
        let mut spare = capacity;
        while let Some(oldest) = self.arrivals.front_mut() {
            let served = oldest.min(spare);
            (*oldest, spare) = (*oldest - served, spare - served);
            if *oldest > 0.0 {
                break;
            }
            self.arrivals.pop_front();
        }
        self.lag = if self.arrivals.is_empty() { 0.0 } else { self.lag + arrived - capacity };
        (capacity - spare) / STEP.as_secs_f64()
    }
}
