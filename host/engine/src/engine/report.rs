//! What the engine shows of itself.

use std::{sync::Arc, time::Instant};

use weir_core::{Delivery, Pressure, Room, side::SideTopic};

use super::Engine;
use crate::{
    Status, Stuck,
    entry::{Entry, Origin, State},
    route::Queue,
};

const MOST_STUCK_LISTED: usize = 20;
const LARGEST_SAMPLE: Room = Room { messages: 10_000, bytes: 16 << 20 };

/// Messages kept for a policy's dry run.
pub(super) struct Sample {
    deliveries: Vec<Delivery>,
    room: Room,
}

impl Sample {
    pub fn offer(&mut self, entry: &Entry, now_ms: i64) {
        if entry.origin == Origin::Source && !self.room.is_spent() {
            self.room.spend(entry.weight);
            self.deliveries.push(entry.original(now_ms));
        }
    }
}

impl Engine {
    pub fn status(&self, now: Instant) -> Status {
        let Pressure { level, mode, lag, oldest_age, breaker, .. } = self.pressure(now);
        Status {
            partitions: self.partitions.len() - self.side_partitions,
            lag,
            source_lag: self.source_lag(),
            replays_wait: self.replays_wait(),
            deferred: self.lag(true),
            oldest_age,
            level,
            mode,
            pressing_age: self.pressing_age(now),
            window: self.held,
            running: self.outlets.iter().map(|outlet| outlet.slots_in_use).sum(),
            waiting: self.timers.len(),
            breaker,
            limit: self.call_limit(),
            rate_limit: self.group_rate(),
            limited_by: self.limited_by(now),
            cpu: self.throttle.readings.cpu,
            downstream_load: self.throttle.readings.downstream_load,
            sql_pool: self.throttle.readings.sql_pool,
            too_many_rejects: self.throttle.rejects.tripped,
            all_failing: self.all_failing(now),
            counters: self.counters,
            work: self.work_done(),
            stuck: self.stuck(),
            backlog: self.backlog_progress(now),
        }
    }

    pub fn pressure(&self, now: Instant) -> Pressure {
        Pressure {
            level: self.level,
            mode: self.mode(),
            lag: self.lag(false),
            oldest_age: self.oldest_age(now),
            breaker: self.breakers[Queue::Handler.breaker()].state(),
            now_ms: self.unix_ms(now),
        }
    }

    /// Keeps what is in the window and what arrives, up to a bound, until [`end_sample`](Self::end_sample).
    pub fn begin_sample(&mut self) {
        let mut sample = Sample { deliveries: Vec::new(), room: LARGEST_SAMPLE };
        self.entries.iter().for_each(|(_, entry)| sample.offer(entry, self.wall_clock.1));
        self.sample = Some(sample);
    }

    pub fn end_sample(&mut self) -> Vec<Delivery> {
        self.sample.take().map(|sample| sample.deliveries).unwrap_or_default()
    }

    fn lag(&self, deferred: bool) -> u64 {
        let partitions = self.partitions.values();
        let chosen =
            partitions.filter(|partition| matches!(partition.side, Some(SideTopic::Deferred(_))) == deferred);
        chosen.map(|partition| partition.ledger.lag(partition.end)).sum()
    }

    /// What an outage held up is not failing once the outage is over, and it only waits its turn.
    pub(super) fn is_failing(&self, entry: &Entry) -> bool {
        let (breaker, waits_its_turn) =
            (&self.breakers[entry.queue.breaker()], entry.state == State::Ready && !self.steering.paused);
        entry
            .trouble
            .as_ref()
            .is_some_and(|trouble| !(waits_its_turn && trouble.outlived_its_cause(breaker.evidence(None))))
    }

    fn stuck(&self) -> Vec<Stuck> {
        let entries = self.entries.iter().map(|(_, entry)| entry);
        let is_leaving =
            |entry: &Entry| entry.delays == 0 && matches!(entry.state, State::Copying(_) | State::Dropping);
        let mut failed: Vec<_> =
            entries.filter(|entry| self.is_failing(entry) && !is_leaving(entry)).collect();
        failed.sort_unstable_by_key(|entry| entry.serial);
        let describe = |entry: &Entry| {
            let partition = self.partitions.get(&entry.epoch)?;
            Some(Stuck {
                message: Arc::clone(&entry.message),
                topic: partition.topic.clone(),
                partition: partition.number,
                attempts: entry.attempts_spent,
                reason: entry.trouble.as_ref()?.reason.clone(),
            })
        };
        failed.into_iter().take(MOST_STUCK_LISTED).filter_map(describe).collect()
    }
}
