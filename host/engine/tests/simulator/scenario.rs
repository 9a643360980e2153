//! What one seed decides before a run begins.

use std::time::Duration;

use fastrand::Rng;
use weir_core::{Field, Filter, IdSource, Room};
use weir_engine::{Batching, Exhausted, KeepLatest, Ordering, RetrySettings, Settings};

pub const LARGEST_PAYLOAD: usize = 3000;
/// The header of a message that the filter does not want.
pub const UNWANTED: &str = "unwanted";
pub const JSON_GROWTH: usize = 3;
pub const LONGEST_OUTAGE_MS: u64 = 5000;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub settings: Settings,
    pub batching: Batching,
    pub concurrency: usize,
    /// An operator gives commands, and a policy sheds.
    pub steered: bool,
    /// The operator also orders fresh-first, unordered and purges, and hosts learn late where logs end.
    pub clears_backlog: bool,
    /// Tenants take turns, and one of them floods.
    pub is_fair: bool,
    /// One key has many of the messages, and they fail until all others have finished.
    pub has_stuck_key: bool,
    /// There are spells with no rule that reads JSON, in which calls decode.
    pub decodes_in_calls: bool,
    pub hosts: usize,
    pub messages: usize,
    pub keys: u32,
    pub metadata_limit: usize,
    pub poison_percent: u8,
    pub flaky_percent: u8,
    /// In an outage the downstream does not say that it is down: it fails or rejects every message.
    pub disguises_outages: bool,
    /// Of commits and copies.
    pub refusal_percent: u8,
    pub longest_call_ms: u64,
    /// Faults come in this first part of the run.
    pub storm: Duration,
    pub faults: usize,
    /// Only rebalances that give running calls and commits their time, so nothing may repeat.
    pub gentle: bool,
}

impl Scenario {
    pub fn from_seed(seed: u64) -> Self {
        let scenario = Self::of_any_kind(seed);
        if seed % 8 != 6 {
            return scenario;
        }
        Self {
            decodes_in_calls: true,
            batching: Batching::Sized { calls: 2, max: 16 },
            messages: scenario.messages.max(300),
            settings: Settings { keep_latest: None, ..scenario.settings.clone() },
            ..scenario
        }
    }

    fn of_any_kind(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let ms = Duration::from_millis;
        let gentle = rng.u8(..4) == 0;
        let steered = rng.bool();
        let retry_topics = pick(rng, [vec![], vec![], vec![ms(700)], vec![ms(300), ms(2000)]]);
        let settings = Settings {
            group: "group".to_owned(),
            ordering: pick(rng, [Ordering::Key, Ordering::Key, Ordering::Partition, Ordering::None]),
            id_source: IdSource::Position,
            decodes: seed % 4 == 2,
            filter: (seed % 7 == 3).then(|| Filter {
                from: Some(Field::Header(UNWANTED.to_owned())),
                tombstones: true,
                only: Vec::new(),
                except: vec!["*".to_owned()],
            }),
            sla: ms(pick(rng, [500, 10_000_000])),
            keep_latest: (steered && rng.u8(..3) == 0).then_some(KeepLatest { field: None }),
            deferred_max_age: pick(rng, [None, Some(ms(8000))]),
            window: Room { messages: pick(rng, [8, 40, 1000]), bytes: pick(rng, [8000, 50_000, 1 << 20]) },
            partitions: rng.usize(1..=4),
            side_partitions: retry_topics.len() + 3,
            batch_bytes: pick(rng, [2000, 1 << 20]),
            retry: RetrySettings {
                attempts: rng.u32(1..=4),
                backoff: ms(pick(rng, [5, 100])),
                max_backoff: ms(2000),
                patience: ms(60_000),
                exhausted: Exhausted::DeadLetter,
                topics: retry_topics,
            },
            commit_interval: ms(pick(rng, [10, 200, 2000])),
            handover_timeout: ms(if gentle { 10_000 } else { pick(rng, [5, 100, 3000]) }),
        };
        let scenario = Self {
            seed,
            disguises_outages: seed % 5 == 1,
            steered,
            clears_backlog: steered && !seed.is_multiple_of(3),
            is_fair: seed % 11 < 4,
            has_stuck_key: false,
            decodes_in_calls: false,
            concurrency: pick(rng, [1, 3, 16, 200]),
            settings,
            batching: pick(
                rng,
                [
                    Batching::Single,
                    Batching::Sized { calls: 2, max: 1024 },
                    Batching::Bulk { max: 9, linger: ms(20) },
                ],
            ),
            hosts: rng.usize(1..=3),
            messages: rng.usize(1..400),
            keys: pick(rng, [1, 5, 40, 1000]),
            metadata_limit: if gentle { 4096 } else { pick(rng, [0, 18, 150, 4096]) },
            poison_percent: pick(rng, [0, 2, 15]),
            flaky_percent: pick(rng, [0, 10, 50]),
            refusal_percent: pick(rng, [0, 5, 30]),
            longest_call_ms: pick(rng, [2, 40, 400]),
            storm: ms(pick(rng, [300, 3000, 20_000])),
            faults: rng.usize(..40),
            gentle,
        };
        if seed % 5 == 3 {
            let window = Room { messages: pick(rng, [60, 200]), bytes: pick(rng, [100_000, 1 << 20]) };
            let retry = RetrySettings { topics: Vec::new(), ..scenario.settings.retry.clone() };
            return Self {
                has_stuck_key: true,
                clears_backlog: false,
                poison_percent: 0,
                messages: 200 + scenario.messages,
                keys: scenario.keys.max(5),
                settings: Settings { ordering: Ordering::Key, window, retry, ..scenario.settings.clone() },
                ..scenario
            };
        }
        if !scenario.disguises_outages {
            return scenario;
        }
        // A flaky message whose other attempts went to an outage is a fair dead letter.
        let retry = RetrySettings { patience: ms(LONGEST_OUTAGE_MS / 10), ..scenario.settings.retry.clone() };
        Self {
            flaky_percent: 0,
            messages: scenario.messages * 2,
            settings: Settings { retry, ..scenario.settings.clone() },
            ..scenario
        }
    }
}

pub fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}
