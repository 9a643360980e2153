//! Writes copies to the replay topic at an even pace, holding one batch at most.

use std::{collections::HashMap, mem::take, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use weir_brokers::{Broker, Browser, Sink, Start, has_one_of};
use weir_config::Pipeline;
use weir_core::{
    IdSource, Incarnation, Namespace, Priority, Publish, Record,
    side::{Provenance, SideTopic},
};
use weir_formats::{Decoder, Registry};

use super::Options;
use crate::{pace::Pace, progress::Progress};

#[derive(Default, Serialize)]
pub struct Tally {
    pub replayed: u64,
    /// Journalled messages that were replayed before.
    pub skipped: u64,
    /// Journalled messages that the broker no longer has.
    pub gone: u64,
    /// Partitions that have lost records from their start, and kept none older than the period.
    pub truncated_partitions: u64,
}

pub struct Copier<'a> {
    pub broker: &'a dyn Broker,
    pub pipeline: Pipeline,
    pub options: Options,
    pub progress: Progress,
    pub tally: Tally,
    /// `None` in a dry run.
    sink: Option<Arc<dyn Sink>>,
    /// Ids, classes and the filter go by the JSON.
    decoder: Option<Decoder<'a>>,
    replay_topic: String,
    id_source: IdSource,
    incarnations: HashMap<(String, i32), Incarnation>,
    pace: Pace,
    batch: Vec<Publish>,
    batch_bytes: usize,
}

impl<'a> Copier<'a> {
    pub async fn new(
        broker: &'a dyn Broker,
        registry: Option<&'a Registry>,
        pipeline: Pipeline,
        options: Options,
        progress: Progress,
    ) -> Result<Self> {
        let replay_topic = pipeline.side_topic(SideTopic::Replay);
        ensure!(
            broker.describe(&replay_topic).await?.is_some(),
            "the broker has no topic {replay_topic:?}; `weir run` creates it when it starts the pipeline"
        );
        let mut incarnations = HashMap::new();
        for topic in &pipeline.topics {
            for point in broker.starting_points(&pipeline.group, topic, Start::Earliest).await? {
                incarnations.extend(point.incarnation.map(|it| ((topic.clone(), point.partition), it)));
            }
        }
        Ok(Self {
            incarnations,
            decoder: registry.map(Decoder::patient),
            broker,
            tally: Tally::default(),
            sink: (!options.dry_run).then(|| broker.sink()).transpose()?,
            replay_topic,
            id_source: pipeline.idempotency.as_ref().map(|log| log.id.clone()).unwrap_or_default(),
            pace: Pace::new((!options.dry_run).then_some(options.rate)),
            batch: Vec::new(),
            batch_bytes: 0,
            pipeline,
            options,
            progress,
        })
    }

    pub async fn next(&self, browser: &mut dyn Browser) -> Result<Option<(i32, Record)>> {
        Ok(self.progress.unless_stopped(browser.next()).await??)
    }

    pub async fn add(&mut self, topic: &str, partition: i32, record: &Record) -> Result<()> {
        let Pipeline { group, priority, tags, key_header, filter, .. } = &self.pipeline;
        let (record, is_source) = (&mut record.clone(), !self.is_side_topic(topic));
        self.progress.advance(1);
        if let Some(key) = key_header.as_ref().and_then(|name| record.header(name)) {
            record.key = Some(key.into());
        }
        if let Some(decoder) = self.decoder.as_mut().filter(|_| is_source) {
            decoder.fill_in(topic, record).await.map_err(|why| anyhow!("{}", why.detail()))?;
        }
        if is_source && !(has_one_of(tags, record) && filter.as_ref().is_none_or(|it| it.wants(record))) {
            return Ok(());
        }
        // Anyone can put Weir's headers on a record of a source topic.
        let carried = self.is_side_topic(topic).then(|| Provenance::read(record)).flatten();
        let origin = carried.unwrap_or_else(|| {
            let incarnation = self.incarnations.get(&(topic.to_owned(), partition)).copied();
            let ids = Namespace::new(group, topic).of_incarnation(incarnation);
            Provenance::of_source(&ids, &self.id_source, priority.as_ref(), partition, record)
        });
        let origin = Provenance {
            attempts: 0,
            forced: self.options.force.then(uuid::Uuid::new_v4).or(origin.forced),
            ..origin
        };
        self.batch.push(origin.copy(record, &self.replay_topic));
        self.batch_bytes += record.weight();
        if self.pace.is_full_batch(self.batch.len(), self.batch_bytes) { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> Result<()> {
        let batch = take(&mut self.batch);
        self.batch_bytes = 0;
        if batch.is_empty() {
            return Ok(());
        }
        self.progress.unless_stopped(self.pace.turn(batch.len())).await?;
        // A stop waits for the broker's answers, so that the tally is true.
        let answers = match &self.sink {
            Some(sink) => sink.send_copies(&batch).await,
            None => vec![Ok(()); batch.len()],
        };
        self.tally.replayed += answers.iter().filter(|answer| answer.is_ok()).count() as u64;
        let written: Result<(), _> = answers.into_iter().collect();
        written.with_context(|| format!("cannot write to topic {:?}", self.replay_topic))
    }

    fn is_side_topic(&self, topic: &str) -> bool {
        let is_deferred = |class| self.pipeline.side_topic(SideTopic::Deferred(class)) == topic;
        topic == self.replay_topic
            || self.pipeline.retry_delay_of(topic).is_some()
            || Priority::ALL.into_iter().any(is_deferred)
    }
}

impl Tally {
    pub fn summary(&self, dry_run: bool) -> String {
        let mut summary = format!("{} {}.", if dry_run { "Would replay" } else { "Replayed" }, self.replayed);
        if self.skipped > 0 {
            summary += &format!(" Skipped, since they were replayed before: {}.", self.skipped);
        }
        if self.gone > 0 {
            summary += &format!(" No longer in the broker: {}.", self.gone);
        }
        if self.truncated_partitions > 0 {
            summary += &format!(
                " On {} of the partitions, the start of the range may be no longer in the broker.",
                self.truncated_partitions
            );
        }
        summary
    }
}
