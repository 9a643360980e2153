//! Asks for the topics and the log ends of all sources that are in good order, in one round for all.
//!
//! No source depends on it. One that has anything else to ask, or gets no answer in time, asks for itself.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use weir_core::Epoch;

use super::retention::{SIZE_LIMITS_INTERVAL, SizeLimits};
use crate::kafka::{
    Kafka,
    fault::Fault,
    logs::{self, End},
    native::{Client, Partition, TopicState},
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct Rounds(Mutex<Option<Waiting>>);

/// There is a thread for as long as there is one of these.
struct Waiting {
    questions: Vec<Weak<Question>>,
    last_began: Instant,
}

/// Dropping it withdraws it.
pub struct Question {
    topics: Vec<String>,
    reading: Vec<(Epoch, Partition)>,
    wake: Arc<Notify>,
    answer: Mutex<Option<Answer>>,
}

pub struct Answer {
    pub topics: HashMap<String, Result<TopicState, Fault>>,
    pub ends: Vec<(Epoch, End)>,
    pub size_limits: Option<SizeLimits>,
}

impl Question {
    pub fn take_answer(&self) -> Option<Answer> {
        self.answer.lock().take()
    }
}

impl Rounds {
    /// `None` while a round is overdue, as when a leader does not answer.
    pub fn ask(
        kafka: &Kafka,
        topics: Vec<String>,
        reading: Vec<(Epoch, Partition)>,
        wake: Arc<Notify>,
    ) -> Option<Arc<Question>> {
        let mut waiting = kafka.rounds.0.lock();
        if waiting.is_none() {
            let kafka = kafka.clone();
            thread::Builder::new().name("kafka-rounds".into()).spawn(move || run(&kafka)).ok()?;
        }
        let waiting =
            waiting.get_or_insert_with(|| Waiting { questions: Vec::new(), last_began: Instant::now() });
        if waiting.last_began.elapsed() > POLL_INTERVAL * 3 / 2 {
            return None;
        }
        let question = Arc::new(Question { topics, reading, wake, answer: Mutex::default() });
        waiting.questions.push(Arc::downgrade(&question));
        Some(question)
    }

    /// `None` ends the thread.
    fn begin(&self) -> Option<Vec<Arc<Question>>> {
        let mut waiting = self.0.lock();
        waiting.take_if(|waiting| waiting.questions.is_empty());
        let Waiting { questions, last_began } = waiting.as_mut()?;
        *last_began = Instant::now();
        Some(mem::take(questions).iter().filter_map(Weak::upgrade).collect())
    }
}

fn run(kafka: &Kafka) {
    let (mut began, mut sized) = (Instant::now(), Instant::now());
    loop {
        // After a slow round too, the sources need a moment to ask again.
        thread::sleep(POLL_INTERVAL.saturating_sub(began.elapsed()).max(POLL_INTERVAL / 10));
        began = Instant::now();
        let Some(questions) = kafka.rounds.begin() else { return };
        if questions.is_empty() {
            continue;
        }
        let with_sizes = sized.elapsed() >= SIZE_LIMITS_INTERVAL;
        if with_sizes {
            sized = began;
        }
        // A source that asks for itself learns the cause of a failure, and tells of it.
        if kafka
            .ask_blocking("read the ends of the logs", |admin| answer(admin, &questions, with_sizes))
            .is_ok()
        {
            // Only now, so that a pipeline's two sources cost its driver one wake-up.
            questions.iter().for_each(|question| question.wake.notify_one());
        }
    }
}

fn answer(admin: &Arc<Client>, questions: &[Arc<Question>], with_sizes: bool) -> Result<(), Fault> {
    let names = BTreeSet::from_iter(questions.iter().flat_map(|question| &question.topics));
    let topics = admin.topic_states(&Vec::from_iter(names.into_iter().cloned()))?;
    let is_led = |(_, partition): &(Epoch, Partition)| {
        let topic = topics.get(&*partition.topic).and_then(|topic| topic.as_ref().ok());
        topic.is_some_and(|topic| topic.led.get(partition.index as usize) == Some(&true))
    };
    // One partition without a leader would hold up the answer for all.
    let questions = Vec::from_iter(questions.iter().filter(|question| question.reading.iter().all(is_led)));
    let reading = || questions.iter().flat_map(|question| &question.reading);
    let partitions = HashSet::<_>::from_iter(reading().map(|(_, partition)| partition));
    let ends = logs::ends(admin, &Vec::from_iter(partitions.into_iter().cloned()))?;
    let sizes =
        with_sizes.then(|| SizeLimits::ask(admin, &Vec::from_iter(reading().cloned())).ok()).flatten();
    for question in &questions {
        let state = |name: &String| (name.clone(), logs::answer(&topics, name));
        let end = |(epoch, partition): &(Epoch, Partition)| Some((*epoch, *ends.get(partition)?));
        *question.answer.lock() = Some(Answer {
            topics: question.topics.iter().map(state).collect(),
            ends: question.reading.iter().filter_map(end).collect(),
            size_limits: sizes.as_ref().map(|sizes| sizes.part_for(&question.reading)),
        });
    }
    Ok(())
}
