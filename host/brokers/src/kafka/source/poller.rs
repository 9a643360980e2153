//! Asks the broker what the source needs to know, so that the driver never waits.
//!
//! It has one request at a time. Routine ones go into the round that all sources share, and others to a thread of its own.

use std::{
    collections::{HashMap, HashSet},
    io, mem,
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use weir_core::Epoch;

use super::{
    retention::{SIZE_LIMITS_INTERVAL, SizeLimits},
    rounds::{Answer, Question, Rounds},
};
use crate::{
    Bookmarks, BrokerError, Subscription,
    kafka::{
        Kafka,
        fault::{Code, Fault},
        logs::{self, End, Log},
        native::{Client, PATIENCE, Partition, TopicState},
        truncation::{self, Doubts},
    },
};

const PROBE_WAIT: Duration = Duration::from_secs(2);

pub struct MetadataRequest {
    pub topics: Vec<String>,
    /// Only the end is wanted of these.
    pub reading: Vec<(Epoch, Partition)>,
    pub to_inspect: Vec<(Epoch, Partition)>,
    pub doubts: Doubts,
    pub member: Arc<Client>,
    /// The member's contact with its coordinator is to be tried.
    pub probes: bool,
    pub seeks_orphans: bool,
}

pub enum Finding {
    /// The coordinator answered a question that was put at this time.
    Contact(Instant),
    SessionTimeout(Duration),
    SizeLimits(SizeLimits),
    /// Every partition has an owner.
    Whole,
    /// The group is stable, and some partition has none.
    Orphans,
    /// The last finding of a request.
    Logs(Result<Logs, BrokerError>),
}

pub struct Logs {
    pub topics: HashMap<String, Result<TopicState, Fault>>,
    pub ends: Vec<(Epoch, End)>,
    pub inspected: Vec<(Epoch, Log)>,
    /// Of the partitions that gave no answer, one and why.
    pub unanswered: Option<(Partition, Fault)>,
}

pub struct MetadataPoller {
    kafka: Kafka,
    group: String,
    bookmarks: Bookmarks,
    wake: Arc<Notify>,
    asking: Asking,
    /// When a worker last asked for the size limits, and the newest epoch then.
    sized: Arc<Mutex<Option<(Instant, Epoch)>>>,
}

enum Asking {
    Nothing,
    /// The thread ends once this is dropped.
    Alone {
        requests: SyncSender<MetadataRequest>,
        findings: Receiver<Finding>,
        is_busy: bool,
    },
    InRound(Arc<Question>),
    /// The last finding of a round.
    Answered(Logs),
}

impl MetadataPoller {
    pub fn new(kafka: Kafka, subscription: &Subscription, wake: Arc<Notify>) -> Self {
        let (group, bookmarks) = (subscription.group.clone(), subscription.bookmarks.clone());
        Self { kafka, group, bookmarks, wake, asking: Asking::Nothing, sized: Arc::default() }
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.asking, Asking::Alone { is_busy: true, .. })
    }

    pub fn is_in_round(&self) -> bool {
        matches!(self.asking, Asking::InRound(_))
    }

    /// Withdraws from the round, whose answer could be older than this one.
    pub fn ask(&mut self, request: MetadataRequest) -> io::Result<()> {
        if !matches!(self.asking, Asking::Alone { .. }) {
            self.asking = Asking::Nothing;
            self.asking = self.start_worker()?;
        }
        if let Asking::Alone { requests, is_busy, .. } = &mut self.asking {
            *is_busy = requests.try_send(request).is_ok();
        }
        Ok(())
    }

    /// Returns whether the next round takes the question.
    pub fn ask_in_round(&mut self, topics: Vec<String>, reading: Vec<(Epoch, Partition)>) -> bool {
        // New partitions should not wait half a minute for their size limits.
        let newest = reading.iter().map(|(epoch, _)| *epoch).max();
        if newest > self.sized.lock().map(|(_, epoch)| epoch) {
            return false;
        }
        let Some(question) = Rounds::ask(&self.kafka, topics, reading, self.wake.clone()) else {
            return false;
        };
        self.asking = Asking::InRound(question);
        true
    }

    pub fn poll(&mut self) -> Option<Finding> {
        match &mut self.asking {
            Asking::Alone { findings, is_busy, .. } => {
                let finding = findings.try_recv().ok()?;
                *is_busy &= !matches!(finding, Finding::Logs(_));
                return Some(finding);
            }
            Asking::InRound(question) => {
                let Answer { topics, ends, size_limits } = question.take_answer()?;
                self.asking =
                    Asking::Answered(Logs { topics, ends, inspected: Vec::new(), unanswered: None });
                if let Some(limits) = size_limits {
                    return Some(Finding::SizeLimits(limits));
                }
            }
            Asking::Nothing | Asking::Answered(_) => {}
        }
        let Asking::Answered(logs) = mem::replace(&mut self.asking, Asking::Nothing) else { return None };
        Some(Finding::Logs(Ok(logs)))
    }

    fn start_worker(&self) -> io::Result<Asking> {
        let (requests, asked) = mpsc::sync_channel(1);
        let (found, findings) = mpsc::sync_channel(5);
        let mut worker = Worker {
            kafka: self.kafka.clone(),
            group: self.group.clone(),
            bookmarks: self.bookmarks.clone(),
            found,
            knows_session_timeout: false,
            sized: self.sized.clone(),
        };
        let wake = self.wake.clone();
        thread::Builder::new().name("kafka-metadata".into()).spawn(move || {
            for request in asked {
                worker.carry_out(&request);
                wake.notify_one();
            }
        })?;
        Ok(Asking::Alone { requests, findings, is_busy: false })
    }
}

struct Worker {
    kafka: Kafka,
    group: String,
    bookmarks: Bookmarks,
    found: SyncSender<Finding>,
    knows_session_timeout: bool,
    sized: Arc<Mutex<Option<(Instant, Epoch)>>>,
}

impl Worker {
    fn carry_out(&mut self, request: &MetadataRequest) {
        if let Some((_, partition)) =
            request.reading.iter().chain(&request.to_inspect).next().filter(|_| request.probes)
        {
            let asked = Instant::now();
            if request.member.reaches_coordinator(partition, PROBE_WAIT) {
                let _ = self.found.send(Finding::Contact(asked));
                self.learn_session_timeout();
            }
        }
        let action = format!("read the offsets of group `{}`", self.group);
        let logs = self.kafka.ask_blocking(&action, |admin| self.logs(admin, request));
        if logs.as_ref().is_ok_and(|logs| logs.unanswered.is_none()) {
            self.learn_size_limits(&request.reading);
        }
        if let Some(logs) = logs.as_ref().ok().filter(|_| request.seeks_orphans) {
            self.seek_orphans(logs);
        }
        let _ = self.found.send(Finding::Logs(logs));
    }

    fn seek_orphans(&self, logs: &Logs) {
        let owned =
            self.kafka.ask_blocking("describe the group", |admin| admin.owned_in(&self.group, PROBE_WAIT));
        let Ok(Some(owned)) = owned else { return };
        let owned = HashSet::<_>::from_iter(owned);
        let topics = logs.topics.iter().filter_map(|(topic, state)| Some((topic, state.as_ref().ok()?)));
        let is_whole =
            topics.flat_map(|(topic, state)| logs::partitions(topic, state)).all(|it| owned.contains(&it));
        let _ = self.found.send(if is_whole { Finding::Whole } else { Finding::Orphans });
    }

    fn learn_size_limits(&self, reading: &[(Epoch, Partition)]) {
        let Some(newest) = reading.iter().map(|(epoch, _)| *epoch).max() else { return };
        if self.sized.lock().is_some_and(|(at, epoch)| at.elapsed() < SIZE_LIMITS_INTERVAL && newest <= epoch)
        {
            return;
        }
        *self.sized.lock() = Some((Instant::now(), newest));
        let limits =
            self.kafka.ask_blocking("read the topics' settings", |admin| SizeLimits::ask(admin, reading));
        if let Ok(limits) = limits {
            let _ = self.found.send(Finding::SizeLimits(limits));
        }
    }

    fn learn_session_timeout(&mut self) {
        let Some(admin) = self.kafka.admin.get().ok().filter(|_| !self.knows_session_timeout) else { return };
        let settings = admin.group_settings(&self.group);
        self.knows_session_timeout = !settings.as_ref().is_err_and(Fault::is_silence);
        if let Some(ms) =
            settings.ok().and_then(|settings| settings.get("consumer.session.timeout.ms")?.parse().ok())
        {
            let _ = self.found.send(Finding::SessionTimeout(Duration::from_millis(ms)));
        }
    }

    fn logs(&self, admin: &Arc<Client>, request: &MetadataRequest) -> Result<Logs, Fault> {
        let topics = admin.topic_states(&request.topics)?;
        let mut unanswered = None;
        // One partition without a leader would hold up the answer for all.
        let mut with_leader = |wanted: &[(Epoch, Partition)]| -> (Vec<Epoch>, Vec<Partition>) {
            let is_led = |(_, partition): &&(Epoch, Partition)| {
                let Some(Ok(topic)) = topics.get(&*partition.topic) else { return false };
                let led = topic.led.get(partition.index as usize);
                // A topic that was created again may lack it. It stays assigned, and is read if the topic grows.
                if led == Some(&false) {
                    unanswered =
                        Some((partition.clone(), Fault::new(Code::LeaderNotAvailable, "it has no leader")));
                }
                led == Some(&true)
            };
            wanted.iter().filter(is_led).cloned().unzip()
        };
        let (reading, to_inspect) = (with_leader(&request.reading), with_leader(&request.to_inspect));

        let mut inspected = Vec::new();
        // The next probe must come before the session runs out.
        let wait = if request.probes { PROBE_WAIT } else { PATIENCE };
        let mut answers = logs::inspect(admin, &to_inspect.1, request.member.commits(&to_inspect.1, wait))?;
        for (partition, answer) in to_inspect.1.iter().zip(&mut answers) {
            if let (Ok(log), Some(Ok(topic))) = (answer, topics.get(&*partition.topic)) {
                log.apply_stamp(topic, partition, &self.bookmarks);
            }
        }
        truncation::find_cuts(&self.kafka.clients, &to_inspect.1, &mut answers, &request.doubts);
        for ((epoch, partition), answer) in to_inspect.0.into_iter().zip(to_inspect.1).zip(answers) {
            match answer {
                Ok(log) => inspected.push((epoch, log)),
                Err(fault) => unanswered = Some((partition, fault)),
            }
        }
        let ends = logs::ends(admin, &reading.1)?;
        let end = |(epoch, partition): (Epoch, Partition)| Some((epoch, *ends.get(&partition)?));
        let ends = reading.0.into_iter().zip(reading.1).filter_map(end).collect();
        Ok(Logs { topics, ends, inspected, unanswered })
    }
}
