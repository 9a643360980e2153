//! The registry's answers. Each question is asked once at a time, and a good answer outlasts any failure.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout_at};
use weir_core::{FormatError, Reason};

use crate::schema::Schema;

const MOST_ENTRIES: usize = 10_000;
/// Of the schemas' texts.
const MOST_BYTES: usize = 16 << 20;
/// After a failure, the question is asked again no sooner.
const RETRY: Duration = Duration::from_secs(1);
/// For this long after the registry failed to answer, nobody waits for the next try.
const OUTAGE_MEMORY: Duration = Duration::from_secs(60);

/// `None` for a subject that has no schema.
pub type Answer = Result<Option<Arc<Schema>>, FormatError>;

pub struct Cache<Key>(Arc<Mutex<HashMap<Key, Entry>>>);

struct Entry {
    answer: Answer,
    /// When the last try ended, and whether the registry answered it.
    tried: Option<(Instant, bool)>,
    /// Since when a try is running. Its sender goes when it ends.
    asking: Option<(Instant, watch::Receiver<()>)>,
    used: Instant,
}

impl<Key> Default for Cache<Key> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<Key: Clone + Eq + Hash + Send + 'static> Cache<Key> {
    /// Asks if the answer is older than `most_age`, and waits until that try is as old as `patience`.
    pub async fn get<Asking: Future<Output = Answer> + Send + 'static>(
        &self,
        key: Key,
        most_age: Duration,
        patience: Duration,
        ask: impl FnOnce() -> Asking,
    ) -> Answer {
        let (since, mut ended) = {
            let (mut entries, now) = (self.0.lock(), Instant::now());
            let entry = entries.entry(key.clone()).or_insert_with(|| Entry::new(now));
            entry.used = now;
            let most_age = if entry.answer.is_ok() { most_age } else { RETRY };
            if entry.tried.is_some_and(|(at, _)| now - at < most_age) {
                return entry.answer.clone();
            }
            let asking = entry.asking.get_or_insert_with(|| (now, self.start(key.clone(), ask()))).clone();
            if entry.tried.is_some_and(|(at, has_answered)| !has_answered && now - at < OUTAGE_MEMORY) {
                return entry.answer.clone();
            }
            asking
        };
        timeout_at((since + patience).into(), ended.changed()).await.ok();
        self.0.lock().get(&key).map_or_else(no_answer, |entry| entry.answer.clone())
    }

    pub fn schema_of(&self, key: &Key) -> Option<Arc<Schema>> {
        self.0.lock().get(key)?.schema().cloned()
    }

    /// The schema that was used last.
    pub fn any_schema(&self) -> Option<Arc<Schema>> {
        let entries = self.0.lock();
        Some(
            entries
                .values()
                .filter_map(|entry| Some((entry.used, entry.schema()?)))
                .max_by_key(|it| it.0)?
                .1
                .clone(),
        )
    }

    fn start(&self, key: Key, asking: impl Future<Output = Answer> + Send + 'static) -> watch::Receiver<()> {
        let ((ending, ended), entries) = (watch::channel(()), self.0.clone());
        tokio::spawn(async move {
            // In a task of its own, so that a panic in a parser still ends the try.
            let crashed =
                |_| Err(FormatError::Unavailable(Reason::plain("the host failed to read a schema")));
            let answer = tokio::spawn(asking).await.unwrap_or_else(crashed);
            let mut entries = entries.lock();
            make_room(&mut entries);
            entries.entry(key).or_insert_with(|| Entry::new(Instant::now())).learn(answer);
            drop(ending);
        });
        ended
    }
}

impl Entry {
    fn new(now: Instant) -> Self {
        Self { answer: no_answer(), tried: None, asking: None, used: now }
    }

    fn schema(&self) -> Option<&Arc<Schema>> {
        self.answer.as_ref().ok()?.as_ref()
    }

    /// A registry that has lost a subject must not make Weir write JSON where its readers expect a frame.
    fn learn(&mut self, answer: Answer) {
        let has_answered = !matches!(answer, Err(FormatError::Unavailable(_)));
        (self.tried, self.asking) = (Some((Instant::now(), has_answered)), None);
        if matches!(answer, Ok(Some(_))) || self.answer.is_err() {
            self.answer = answer;
        }
    }
}

/// Failures go first, so that a flood of unknown ids pushes out no schema.
fn make_room<Key: Clone + Eq + Hash>(entries: &mut HashMap<Key, Entry>) {
    let weight = |entry: &Entry| entry.schema().map_or(0, |schema| schema.weight);
    if entries.len() > MOST_ENTRIES {
        entries.retain(|_, entry| entry.answer.is_ok() || entry.asking.is_some());
    }
    let mut bytes: usize = entries.values().map(weight).sum();
    while (bytes > MOST_BYTES || entries.len() > MOST_ENTRIES)
        && let Some(oldest) = entries.iter().min_by_key(|(_, entry)| entry.used).map(|(key, _)| key.clone())
    {
        bytes -= entries.remove(&oldest).as_ref().map_or(0, weight);
    }
}

fn no_answer() -> Answer {
    Err(FormatError::Unavailable(Reason::plain("the schema registry has not answered yet")))
}
