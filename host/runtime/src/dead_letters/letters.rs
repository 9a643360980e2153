//! A pipeline's dead-letter topic, and the letters in it.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use weir_api::ControlError;
use weir_brokers::{Broker, BrokerError, Browser};
use weir_core::{
    Reason, Record,
    side::{Provenance, SideTopic},
};
use weir_formats::{Decoder, Registry};

use crate::{control::Control, pipeline::keep};

pub struct DeadLetters {
    pub broker: Arc<dyn Broker>,
    registry: Option<Registry>,
    pub topic: String,
    pub replay_topic: String,
    /// How long the pipeline keeps the ids of letters' duplicates, if it has ids.
    pub ids_kept: Option<Duration>,
}

pub struct Letter {
    /// Of the dead-letter topic, as is the record's offset. Its timestamp is when it was dead-lettered.
    pub partition: i32,
    pub record: Record,
    /// `None` for a record that something other than Weir put there.
    pub provenance: Option<Provenance>,
    /// Why it is shown as it is stored, if the registry is at fault.
    pub undecoded: Option<String>,
}

impl DeadLetters {
    pub fn of(pipeline: &weir_config::Pipeline, broker: Arc<dyn Broker>, registry: Option<Registry>) -> Self {
        Self {
            broker,
            registry: registry.filter(|_| pipeline.decodes),
            topic: pipeline.side_topic(SideTopic::DeadLetters),
            replay_topic: pipeline.side_topic(SideTopic::Replay),
            ids_kept: keep::for_dead_letters(pipeline),
        }
    }

    pub(crate) fn on(control: &Control, pipeline: &str) -> Result<Self, ControlError> {
        let services = &control.services;
        Ok(Self::of(
            &control.pipelines.get(pipeline)?.config,
            services.broker.clone(),
            services.registry.clone(),
        ))
    }

    /// Gives the letter the JSON that its handler saw. A part that does not fit its schema stays as it is.
    pub async fn decode(&self, letter: &mut Letter) {
        let Some(registry) = self.registry.as_ref().filter(|_| letter.record.is_framed()) else { return };
        let topic = letter.provenance.as_ref().map_or(&self.topic, |provenance| &provenance.topic);
        let filled = Decoder::patient(registry).fill_in(topic, &mut letter.record).await;
        letter.undecoded = filled.err().map(|reason| reason.class().to_owned());
    }

    pub async fn require(&self, topic: &str) -> anyhow::Result<()> {
        let info = self.broker.describe(topic).await?;
        info.map(drop).with_context(|| {
            format!("the broker has no topic {topic:?}; `weir run` creates it when it starts the pipeline")
        })
    }
}

impl Letter {
    pub fn new(partition: i32, record: Record) -> Self {
        Self { partition, provenance: Provenance::read(&record), record, undecoded: None }
    }

    pub async fn next(browser: &mut dyn Browser) -> Result<Option<Self>, BrokerError> {
        let next = browser.next().await?;
        Ok(next.map(|(partition, record)| Self::new(partition, record)))
    }

    /// May quote the message.
    pub fn reason(&self) -> &str {
        self.provenance.as_ref().map_or("(not written by Weir)", |provenance| provenance.reason.detail())
    }

    /// A letter that names no class is in one with those that have its very reason.
    pub fn class(&self) -> &str {
        self.named_class().unwrap_or(self.reason())
    }

    /// Leaves only what anyone may see.
    pub fn hide_contents(&mut self) {
        let reason = Reason::plain(self.named_class().unwrap_or("(no class)"));
        self.provenance.iter_mut().for_each(|provenance| provenance.reason = reason.clone());
        self.record = Record {
            offset: self.record.offset,
            timestamp_ms: self.record.timestamp_ms,
            ..Record::default()
        };
    }

    /// For showing alone: the original bytes go.
    pub fn keep_only_plain(&mut self) {
        let Some(plain) = self.record.decoded.take() else { return };
        self.record.key = plain.key.or(self.record.key.take());
        self.record.payload = plain.payload.or(self.record.payload.take());
    }

    fn named_class(&self) -> Option<&str> {
        Some(self.provenance.as_ref()?.reason.class()).filter(|class| !class.is_empty())
    }
}
