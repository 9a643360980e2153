//! Writes what a pipeline does by itself into the journal.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use uuid::Uuid;
use weir_core::{Offset, Priority};
use weir_engine::{DropCause, Dropped, Notice};
use weir_store::{DroppedRange, Fleet, NewEntry};

use super::{
    Event,
    log::{PipelineLog, Subject},
    steps::Words,
};

/// Drops of one kind are one journal entry until they pause for this long, or have gone on for this long.
const RUN_GAP: Duration = Duration::from_secs(30);
const LONGEST_RUN: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_millis(500);
const MOST_PENDING_NOTES: usize = 64;

/// Who the journal names for what nobody asked for.
pub const AUTOMATIC: &str = "weir";

pub struct JournalWriter {
    fleet: Fleet,
    host: String,
    log: Arc<PipelineLog>,
    runs: Mutex<BTreeMap<(DropCause, Priority), DropRun>>,
    pending_notes: Arc<Semaphore>,
    has_spooled_drops: AtomicBool,
}

struct DropRun {
    entry: NewEntry,
    began: Instant,
    last: Instant,
}

pub fn journal_entry(
    host: &str,
    pipeline: &str,
    by: &str,
    action: &str,
    detail: String,
    reason: Option<String>,
) -> NewEntry {
    NewEntry {
        key: Uuid::new_v4(),
        at: jiff::Timestamp::now(),
        pipeline: pipeline.to_owned(),
        host: host.to_owned(),
        by: by.to_owned(),
        action: action.to_owned(),
        detail,
        reason,
    }
}

impl JournalWriter {
    pub fn new(fleet: Fleet, host: String, log: Arc<PipelineLog>) -> Self {
        Self {
            fleet,
            host,
            log,
            runs: Mutex::default(),
            pending_notes: Arc::new(Semaphore::new(MOST_PENDING_NOTES)),
            has_spooled_drops: AtomicBool::new(false),
        }
    }

    pub fn hear(self: &Arc<Self>, notice: &Notice) {
        match notice {
            Notice::BreakerOpened { reason } => {
                self.note("breaker", "opened".to_owned(), Some(reason.class().to_owned()))
            }
            Notice::Flow(step) => {
                let Words { action, detail, reason } = step.into();
                self.note(action, detail, Some(reason));
            }
            Notice::BreakerClosed => self.note("breaker", "closed".to_owned(), None),
            Notice::Level { level, mode, mode_changed: true } => {
                let detail = format!("mode is {mode:?}").to_lowercase();
                self.note("mode", detail, Some(format!("the level is {level}")));
            }
            Notice::Cut(cuts) => self.note("backlog", format!("cut {}", places(cuts)), None),
            Notice::Merged(cuts) => {
                self.note("backlog", format!("the readers met on {}", places(cuts)), None)
            }
            _ => {}
        }
    }

    /// Nothing waits for a note. While the journal is slow, the surplus is in the log only.
    pub fn note(self: &Arc<Self>, action: &str, detail: String, reason: Option<String>) {
        let Ok(permit) = self.pending_notes.clone().try_acquire_owned() else { return };
        let (journal, entry) = (self.clone(), self.entry(action, detail, reason));
        tokio::spawn(async move {
            journal.log.condition(Subject::Journal, journal.fleet.append(&entry).await.err());
            drop(permit);
        });
    }

    /// Tries until the record is durable: only then are these messages finished.
    pub async fn record_drops(self: Arc<Self>, mut drops: Vec<Dropped>) -> Event {
        let kind = |dropped: &Dropped| (dropped.cause, dropped.class);
        drops.sort_unstable_by(|a, b| {
            (kind(a), &a.topic, a.partition, a.offset).cmp(&(kind(b), &b.topic, b.partition, b.offset))
        });
        for drops in drops.chunk_by(|a, b| kind(a) == kind(b)) {
            let (entry, ranges) = (self.run_of(&drops[0]), ranges(drops));
            while let Err(error) = self.fleet.append_drops(&entry, &ranges).await {
                self.log.condition(Subject::Journal, Some(error));
                tokio::time::sleep(RETRY).await;
            }
        }
        self.log.condition(Subject::Journal, None::<&str>);
        self.has_spooled_drops.store(self.fleet.is_shared(), Ordering::Relaxed);
        Event::DropsRecorded
    }

    /// A store that has no problem has all that was spooled.
    pub fn store_has_all_drops(&self) -> bool {
        if !self.has_spooled_drops.swap(false, Ordering::Relaxed) {
            return true;
        }
        let problem = self.fleet.problem();
        self.has_spooled_drops.fetch_or(problem.is_some(), Ordering::Relaxed);
        self.log.condition(Subject::Drops, problem.as_ref());
        problem.is_none()
    }

    fn run_of(&self, first: &Dropped) -> NewEntry {
        let now = Instant::now();
        let mut runs = self.runs.lock();
        runs.retain(|(cause, _), run| {
            *cause != DropCause::Skipped && now - run.last < RUN_GAP && now - run.began < LONGEST_RUN
        });
        let run = runs.entry((first.cause, first.class)).or_insert_with(|| {
            let by = match first.cause {
                DropCause::Policy => "the policy",
                DropCause::Superseded => "keep_latest",
                DropCause::TooOld => "deferred.max_age",
                DropCause::Skipped => "a skip",
                DropCause::Purged => "`weir backlog drop`",
            };
            let entry = self.entry(
                "drop",
                format!("{} messages, by {by}", first.class),
                Some(first.reason.class().to_owned()),
            );
            DropRun { entry, began: now, last: now }
        });
        run.last = now;
        run.entry.clone()
    }

    fn entry(&self, action: &str, detail: String, reason: Option<String>) -> NewEntry {
        journal_entry(&self.host, &self.log.pipeline, AUTOMATIC, action, detail, reason)
    }
}

fn places(cuts: &[(Arc<str>, i32, Offset)]) -> String {
    let places = cuts.iter().map(|(topic, partition, offset)| format!("{topic}/{partition} at {offset}"));
    places.collect::<Vec<_>>().join(", ")
}

fn ranges(sorted: &[Dropped]) -> Vec<DroppedRange> {
    let adjacent = |a: &Dropped, b: &Dropped| {
        a.topic == b.topic && a.partition == b.partition && a.offset.next() == b.offset
    };
    let range = |run: &[Dropped]| DroppedRange {
        topic: run[0].topic.to_string(),
        partition: run[0].partition.unwrap_or_default(),
        from: run[0].offset.0,
        to: run[0].offset.0 + run.len() as i64,
    };
    sorted.chunk_by(adjacent).map(range).collect()
}
