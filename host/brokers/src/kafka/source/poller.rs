//! A thread that asks the broker what the source needs to know, so that the driver never waits.
//!
//! It has one request at a time.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use tokio::sync::Notify;
use weir_core::Epoch;

use super::retention::SizeLimits;
use crate::{
    Bookmarks, BrokerError, Subscription,
    kafka::{
        Kafka,
        fault::{Code, Fault},
        logs::{self, Log},
        native::{Bound, Client, PATIENCE, Partition, Position, TopicState},
        truncation::{self, Doubts},
    },
};

const PROBE_WAIT: Duration = Duration::from_secs(2);
const SIZE_LIMITS_INTERVAL: Duration = Duration::from_secs(30);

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
    pub ends: Vec<(Epoch, Position)>,
    pub inspected: Vec<(Epoch, Log)>,
    /// Of the partitions that gave no answer, one and why.
    pub unanswered: Option<(Partition, Fault)>,
}

pub struct MetadataPoller {
    requests: SyncSender<MetadataRequest>,
    findings: Receiver<Finding>,
    busy: bool,
}

impl MetadataPoller {
    /// The thread ends once the poller is dropped.
    pub fn start(kafka: Kafka, subscription: &Subscription, wake: Arc<Notify>) -> io::Result<Self> {
        let (requests, asked) = mpsc::sync_channel(1);
        let (found, findings) = mpsc::sync_channel(5);
        let (group, bookmarks) = (subscription.group.clone(), subscription.bookmarks.clone());
        let mut worker = Worker { kafka, group, bookmarks, found, knows_session_timeout: false, sized: None };
        thread::Builder::new().name("kafka-metadata".into()).spawn(move || {
            for request in asked {
                worker.carry_out(&request);
                wake.notify_one();
            }
        })?;
        Ok(Self { requests, findings, busy: false })
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    pub fn ask(&mut self, request: MetadataRequest) {
        self.busy = self.requests.try_send(request).is_ok();
    }

    pub fn poll(&mut self) -> Option<Finding> {
        let finding = self.findings.try_recv().ok()?;
        self.busy &= !matches!(finding, Finding::Logs(_));
        Some(finding)
    }
}

struct Worker {
    kafka: Kafka,
    group: String,
    bookmarks: Bookmarks,
    found: SyncSender<Finding>,
    knows_session_timeout: bool,
    /// When the size limits were last asked for, and the newest epoch then.
    sized: Option<(Instant, Epoch)>,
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

    fn learn_size_limits(&mut self, reading: &[(Epoch, Partition)]) {
        let Some(newest) = reading.iter().map(|(epoch, _)| *epoch).max() else { return };
        if self.sized.is_some_and(|(at, epoch)| at.elapsed() < SIZE_LIMITS_INTERVAL && newest <= epoch) {
            return;
        }
        self.sized = Some((Instant::now(), newest));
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
        let ends = admin.positions(&reading.1, Bound::StableEnd)?;
        let end =
            |(epoch, partition): (Epoch, Partition)| Some((epoch, logs::answer(&ends, &partition).ok()?));
        let ends = reading.0.into_iter().zip(reading.1).filter_map(end).collect();
        Ok(Logs { topics, ends, inspected, unanswered })
    }
}
