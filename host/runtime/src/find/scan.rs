//! Reads the source and side topics, and keeps where each wanted message was last seen.

use anyhow::{Result, anyhow};
use weir_brokers::{Ability, Broker, Browser, Start, StartingPoint, has_one_of};
use weir_config::Pipeline;
use weir_core::{
    Checkpoint, IdSource, Namespace, Record,
    side::{Provenance, SideTopic},
    unframe,
};
use weir_formats::{Decoder, Registry};

use super::{
    MOST_MESSAGES, Messages, Question, Subject,
    answer::{Copy, Standing, Trace},
};
use crate::{dead_letters::has_key, progress::Progress};

/// A topic, with the group's commits on it.
pub(super) struct Topic {
    name: String,
    side: Option<SideTopic>,
    points: Vec<StartingPoint>,
    /// Of the dead letters.
    replayed: Option<weir_brokers::Replayed>,
}

pub(super) struct Scan<'a> {
    broker: &'a dyn Broker,
    decoder: Option<Decoder<'a>>,
    pipeline: &'a Pipeline,
    question: &'a Question,
    progress: &'a Progress,
    id_source: IdSource,
    pub messages: Messages,
    pub is_cut_short: bool,
}

impl Topic {
    pub async fn open(
        broker: &dyn Broker,
        pipeline: &Pipeline,
        name: String,
        side: Option<SideTopic>,
    ) -> Result<Self> {
        let groups = pipeline.broker.groups(&pipeline.group);
        let group = match side {
            None => groups.first(),
            Some(side) => groups.last().filter(|_| side.comes_back()),
        };
        let points = match group {
            Some(group) => broker.starting_points(group, &name, Start::Earliest).await?,
            None => Vec::new(),
        };
        let replayed =
            if side == Some(SideTopic::DeadLetters) { Some(broker.replayed(&name).await?) } else { None };
        Ok(Self { name, side, points, replayed })
    }

    fn point(&self, partition: i32) -> Option<&StartingPoint> {
        self.points.iter().find(|point| point.partition == partition)
    }

    fn standing(&self, partition: i32, record: &Record) -> Standing {
        let checkpoint = self.point(partition).filter(|it| it.committed.is_some()).map(|it| &it.checkpoint);
        match checkpoint {
            Some(checkpoint) if checkpoint.has_finished(record) => Standing::Finished,
            Some(Checkpoint { parking: Some(parking), .. }) if parking.rest.has_finished(record) => {
                Standing::Parked
            }
            _ => Standing::Unfinished,
        }
    }
}

impl<'a> Scan<'a> {
    pub fn new(
        broker: &'a dyn Broker,
        registry: Option<&'a Registry>,
        pipeline: &'a Pipeline,
        question: &'a Question,
        progress: &'a Progress,
    ) -> Self {
        let id_source = pipeline.idempotency.as_ref().map(|log| log.id.clone()).unwrap_or_default();
        let (decoder, messages) = (registry.map(Decoder::patient), Messages::new());
        Self { broker, decoder, pipeline, question, progress, id_source, messages, is_cut_short: false }
    }

    pub async fn read(&mut self, topics: Vec<Topic>) -> Result<()> {
        let since_ms = self.question.since.map(|since| since.as_millisecond().max(0));
        let mut readings = Vec::new();
        for topic in topics {
            let stretches = match self.pipeline.broker.can(Ability::KeepLog) {
                true => Some(self.broker.stretches(&topic.name, since_ms).await?),
                false => None,
            };
            self.progress.expect(stretches.iter().flatten().map(|stretch| stretch.length()).sum());
            readings.push((topic, stretches));
        }
        for (topic, stretches) in readings {
            let browser = match stretches {
                Some(stretches) if stretches.iter().all(|stretch| stretch.length() == 0) => continue,
                Some(stretches) => self.broker.browse_stretches(&topic.name, &stretches).await?,
                None => self.broker.browse(&topic.name).await?,
            };
            self.read_topic(&topic, browser).await?;
        }
        Ok(())
    }

    async fn read_topic(&mut self, topic: &Topic, mut browser: Box<dyn Browser>) -> Result<()> {
        let ids = Namespace::new(&self.pipeline.group, &topic.name);
        while let Some((partition, mut record)) = self.progress.unless_stopped(browser.next()).await?? {
            self.progress.advance(1);
            if let Some(key) = self.pipeline.key_header.as_ref().and_then(|name| record.header(name)) {
                record.key = Some(key.into());
            }
            match topic.side {
                None => self.see_original(topic, &ids, partition, record).await?,
                Some(side) => self.see_copy(topic, side, partition, record).await?,
            }
            if self.messages.len() > MOST_MESSAGES {
                self.is_cut_short = self.messages.pop_first().is_some();
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn see_original(
        &mut self,
        topic: &Topic,
        ids: &Namespace,
        partition: i32,
        mut record: Record,
    ) -> Result<()> {
        if !self.question.period().contains(&record.timestamp_ms) {
            return Ok(());
        }
        let identify = |id_source: &IdSource, record: &Record| {
            let ids = ids.clone().of_incarnation(topic.point(partition).and_then(|point| point.incarnation));
            id_source.identify(&ids, partition, record).0
        };
        let is_wanted = match &self.question.subject {
            Subject::Key(key) => self.has_key(&topic.name, &mut record, key).await?,
            Subject::Id(id) => {
                if self.id_source != IdSource::Position {
                    self.decode(&topic.name, &mut record).await?;
                }
                identify(&self.id_source, &record) == *id
            }
        };
        if !is_wanted {
            return Ok(());
        }
        self.decode(&topic.name, &mut record).await?;
        let Pipeline { tags, filter, .. } = self.pipeline;
        let trace = Trace {
            is_filtered: !(has_one_of(tags, &record) && filter.as_ref().is_none_or(|it| it.wants(&record))),
            ..Trace::new(
                identify(&self.id_source, &record),
                &topic.name,
                partition,
                &record,
                topic.standing(partition, &record),
            )
        };
        self.messages
            .insert((record.timestamp_ms, topic.name.clone(), Ok((partition, record.offset))), trace);
        Ok(())
    }

    async fn see_copy(
        &mut self,
        topic: &Topic,
        side: SideTopic,
        partition: i32,
        mut record: Record,
    ) -> Result<()> {
        let Some(from) = Provenance::read(&record) else { return Ok(()) };
        let identity =
            (from.timestamp_ms, from.topic.clone(), from.position.ok_or_else(|| from.id.to_string()));
        // A copy that was too large may have lost a part of its key.
        let is_wanted = self.messages.contains_key(&identity)
            || self.question.period().contains(&from.timestamp_ms)
                && match &self.question.subject {
                    Subject::Key(key) => self.has_key(&from.topic, &mut record, key).await?,
                    Subject::Id(id) => from.id == *id,
                };
        let seen_at = self.messages.get(&identity).and_then(|trace| Some(trace.copy.as_ref()?.at_ms));
        if is_wanted && seen_at.is_none_or(|at_ms| at_ms <= record.timestamp_ms) {
            // A letter outlasts the copy that replayed it. While that is there, it is the later one.
            let (side, standing) = match &topic.replayed {
                Some(replayed) if replayed.contains(partition, record.offset) => {
                    (SideTopic::Replay, Standing::Finished)
                }
                _ => (side, topic.standing(partition, &record)),
            };
            let trace = Trace {
                copy: Some(Copy {
                    side,
                    at_ms: record.timestamp_ms,
                    reason: from.reason,
                    plugin: from.plugin,
                }),
                ..Trace::new(from.id, &topic.name, partition, &record, standing)
            };
            self.messages.insert(identity, trace);
        }
        Ok(())
    }

    async fn has_key(&mut self, topic: &str, record: &mut Record, key: &str) -> Result<bool> {
        if record.key.as_deref().and_then(unframe).is_some() {
            self.decode(topic, record).await?;
        }
        Ok(has_key(record, key))
    }

    /// To go on without the registry would leave messages out.
    async fn decode(&mut self, topic: &str, record: &mut Record) -> Result<()> {
        match &mut self.decoder {
            Some(decoder) if record.decoded.is_none() => decoder
                .fill_in(topic, record)
                .await
                .map_err(|why| anyhow!("cannot read the messages: {}", why.detail())),
            _ => Ok(()),
        }
    }
}
