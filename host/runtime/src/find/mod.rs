//! What became of the messages with one key or id. Nothing is stored for this: it is read off the broker and the journal.
//!
//! The commits are read first. What they call finished has its copy in a side topic, or its place in the
//! journal, by the time that those are read.

mod answer;
mod drops;
mod scan;

use std::{collections::BTreeMap, ops::Range};

use anyhow::Result;
use jiff::Timestamp;
use weir_brokers::{Ability, Broker, Start};
use weir_config::Pipeline;
use weir_core::{MessageId, Offset, Priority, side::SideTopic};
use weir_formats::Registry;

pub use self::answer::{Answer, Found, State};
use self::scan::{Scan, Topic};
use crate::{hosts::Hosts, pipeline::source_topics, progress::Progress};

/// Of more, the newest are kept.
const MOST_MESSAGES: usize = 10_000;

pub enum Subject {
    Key(String),
    Id(MessageId),
}

pub struct Question {
    pub subject: Subject,
    /// By the time at which a message was produced.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// Oldest first. A message that has no position goes by its id.
type Identity = (i64, String, Result<(i32, Offset), String>);
type Messages = BTreeMap<Identity, answer::Trace>;

impl Question {
    pub fn check(&self) -> Result<(), &'static str> {
        if self.period().is_empty() {
            Err("the time range is empty, since it ends before it begins")
        } else {
            Ok(())
        }
    }

    fn period(&self) -> Range<i64> {
        self.since.map_or(i64::MIN, Timestamp::as_millisecond)
            ..self.until.map_or(i64::MAX, Timestamp::as_millisecond)
    }
}

/// Without `hosts`, nothing tells a message that was done from one that was dropped.
pub async fn find(
    (broker, registry): (&dyn Broker, Option<&Registry>),
    hosts: Result<Hosts<'_>>,
    pipeline: &Pipeline,
    question: &Question,
    progress: &Progress,
) -> Result<Answer> {
    let mut scan = Scan::new(broker, registry, pipeline, question, progress);
    let mut topics = Vec::new();
    for (name, side) in topics_of(broker, pipeline).await? {
        topics.push(Topic::open(broker, pipeline, name, side).await?);
    }
    scan.read(topics).await?;
    let Scan { mut messages, is_cut_short, .. } = scan;

    let mut notes = Vec::from_iter(pipeline.broker.lacks(Ability::KeepLog).map(|why| {
        format!("{why}, so only dead letters are found; `weir status` lists the messages that fail now")
    }));
    notes.extend(
        is_cut_short.then(|| format!("these are the newest {MOST_MESSAGES}; give a shorter time range")),
    );
    if pipeline.start == Start::Latest && !messages.is_empty() {
        notes.push(
            "`start` is \"latest\", so what came before the group's first run counts as done".to_owned(),
        );
    }
    let consulted = async { drops::consult(hosts?, &pipeline.name, &mut messages).await };
    if let Err(error) = progress.unless_stopped(consulted).await? {
        notes.push(format!("without the journal, a finished message may be done or dropped: {error:#}"));
    }
    Ok(Answer { messages: messages.into_iter().map(answer::found).collect(), notes })
}

/// The source topics first.
async fn topics_of(broker: &dyn Broker, pipeline: &Pipeline) -> Result<Vec<(String, Option<SideTopic>)>> {
    let (mut sides, mut topics) = (vec![SideTopic::DeadLetters], Vec::new());
    if pipeline.broker.can(Ability::KeepLog) {
        topics.extend(source_topics(broker, pipeline).await?.into_iter().map(|name| (name, None)));
        let known = [broker.topics().await?, broker.remembered_topics(&pipeline.group).await?].concat();
        let delays = known.iter().filter_map(|name| pipeline.retry_delay_of(name));
        sides.extend(delays.chain(pipeline.retry.topics.iter().copied()).map(SideTopic::Retry));
        sides.extend(Priority::ALL.map(SideTopic::Deferred).into_iter().chain([SideTopic::Replay]));
        sides.sort();
        sides.dedup();
    }
    for side in sides {
        let name = pipeline.side_topic(side);
        if broker.describe(&name).await?.is_some() {
            topics.push((name, Some(side)));
        }
    }
    Ok(topics)
}
