//! The numbered messages, and the sending of each to every topic.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

use crate::stage::{Pipeline, Stage};

const KEYS: u32 = 300;
/// It has a fifth of the orders.
pub const BUSY_KEY: u32 = KEYS;
/// For each topic.
pub const PER_SECOND: u32 = 60;
/// A `real` holds no odd number above 2^24.
const LARGE_AMOUNT: u32 = 123_456_789;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Sound,
    /// The receiver fails its first call.
    Flaky,
    /// It never succeeds.
    Poison,
    /// It is sent twice to the pipelines that have an idempotency id.
    Duplicate,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub key: u32,
    pub nature: Nature,
    /// At the receiver.
    pub takes: Duration,
    pub amount: u32,
}

impl Message {
    pub fn new(seed: u64, pipeline: Pipeline, number: u32) -> Self {
        let mut rng = Rng::with_seed(seed.rotate_left(32) ^ u64::from(number));
        let nature = match rng.u32(..1000) {
            0..5 => Nature::Poison,
            5..55 => Nature::Flaky,
            55..105 => Nature::Duplicate,
            _ => Nature::Sound,
        };
        // A few take long, so that faults find calls running.
        let takes = Duration::from_millis(if rng.u8(..50) == 0 { rng.u64(..2000) } else { rng.u64(..30) });
        let message = Self { key: rng.u32(..KEYS), nature, takes, amount: rng.u32(1..1000) };
        // Its messages run one by one, so they must be quick. The other pipelines wait for a database each time.
        let busy = Self { key: BUSY_KEY, nature: Nature::Sound, takes: Duration::ZERO, ..message };
        if pipeline == Pipeline::Orders && rng.u8(..100) < 20 { busy } else { message }
    }
}

pub struct Traffic {
    seed: u64,
    /// How many have been handed to the producer.
    sent: AtomicU32,
    wants_poison: AtomicBool,
    /// From this number on, poison is sent as sound.
    poison_ends_at: AtomicU32,
    /// From this number on, the column has been migrated and amounts are large.
    large_from: AtomicU32,
    has_ended: AtomicBool,
}

pub struct EndsOnDrop<'a>(&'a Traffic);

impl Traffic {
    pub fn new(seed: u64) -> Self {
        let (wants_poison, poison_ends_at, has_ended) = (true.into(), u32::MAX.into(), false.into());
        Self { seed, sent: 0.into(), wants_poison, poison_ends_at, large_from: u32::MAX.into(), has_ended }
    }

    /// Sends until it is ended. Returns how many messages each topic has acknowledged, duplicates apart.
    pub fn run(&self, stage: &Stage) -> Result<u32> {
        let (began, mut number) = (Instant::now(), 0);
        while !self.has_ended.load(Ordering::Relaxed) {
            if !self.wants_poison.load(Ordering::SeqCst) {
                self.poison_ends_at.fetch_min(number, Ordering::Relaxed);
            }
            if stage.migrations.load(Ordering::SeqCst) > 0 {
                self.large_from.fetch_min(number, Ordering::Relaxed);
            }
            Pipeline::ALL.into_iter().try_for_each(|pipeline| self.send(stage, pipeline, number))?;
            number += 1;
            self.sent.store(number, Ordering::SeqCst);
            sleep((Duration::from_secs(number.into()) / PER_SECOND).saturating_sub(began.elapsed()));
        }
        stage.brokers.flush()?;
        Ok(number)
    }

    /// Returns a number from which on none is poison.
    pub fn end_poison(&self) -> u32 {
        self.wants_poison.store(false, Ordering::SeqCst);
        self.sent.load(Ordering::SeqCst) + 1
    }

    pub fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    /// So that a failure elsewhere ends it too.
    pub fn ends_on_drop(&self) -> EndsOnDrop<'_> {
        EndsOnDrop(self)
    }

    /// The first `count`, as they were sent.
    pub fn messages(&self, pipeline: Pipeline, count: u32) -> Vec<Message> {
        (0..count).map(|number| self.message(pipeline, number)).collect()
    }

    fn message(&self, pipeline: Pipeline, number: u32) -> Message {
        let mut message = Message::new(self.seed, pipeline, number);
        if number >= self.large_from.load(Ordering::Relaxed) {
            message.amount = LARGE_AMOUNT + 2 * message.amount;
        }
        let is_spared = number >= self.poison_ends_at.load(Ordering::Relaxed);
        match message.nature {
            Nature::Poison if is_spared => Message { nature: Nature::Sound, ..message },
            _ => message,
        }
    }

    /// Every payment has an account of its own, whose balance is then its amount. Poison has no amount.
    fn send(&self, stage: &Stage, pipeline: Pipeline, number: u32) -> Result<()> {
        let Message { key, nature, amount, .. } = self.message(pipeline, number);
        let amount = (nature != Nature::Poison).then_some(amount);
        // Most keys belong to one tenant, and some messages to another than their key's.
        let tenant = if key % 5 == 1 || number.is_multiple_of(17) { key % 40 } else { 0 };
        let payload =
            json!({ "account": number, "amount": amount, "for": pipeline.name(), "tenant": tenant })
                .to_string();
        for _ in 0..=usize::from(nature == Nature::Duplicate && pipeline != Pipeline::Orders) {
            stage.brokers.send(pipeline.name(), number, &key.to_string(), &payload)?;
        }
        Ok(())
    }
}

impl Drop for EndsOnDrop<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}
