//! Writes messages to side topics.

use std::sync::Arc;

use tokio::sync::mpsc;
use weir_brokers::Sink;
use weir_engine::{
    SideCopy,
    side::{Provenance, SideTopic},
};

use super::{
    Event, Lineup,
    voice::{Subject, Voice},
};
use crate::{
    config,
    telemetry::traces::{PipelineSpans, Sends},
};

pub struct Copier {
    config: Arc<config::Pipeline>,
    spans: Arc<PipelineSpans>,
    sink: Arc<dyn Sink>,
    voice: Arc<Voice>,
    events: mpsc::UnboundedSender<Event>,
}

impl Copier {
    pub fn new(
        config: Arc<config::Pipeline>,
        spans: Arc<PipelineSpans>,
        sink: Arc<dyn Sink>,
        voice: Arc<Voice>,
        events: mpsc::UnboundedSender<Event>,
    ) -> Self {
        Self { config, spans, sink, voice, events }
    }

    pub async fn copy(self: Arc<Self>, lineup: Lineup, copies: Vec<SideCopy>) {
        let mut sends = Sends::default();
        let records = copies.iter().enumerate().map(|(index, copy)| {
            let policy = lineup.policy.as_ref().filter(|_| matches!(copy.to, SideTopic::Deferred(_)));
            let plugin = policy.map_or(lineup.on(copy.route).digest(), |policy| policy.digest());
            let provenance = Provenance::of(&copy.message, copy.attempts, &copy.reason, &plugin.to_string());
            let topic = self.config.side_topic(copy.to);
            let span = self.spans.copy(&mut sends, index, copy, &topic);
            Provenance { span, ..provenance }.copy(&copy.message.record, &topic)
        });
        let records: Vec<_> = records.collect();
        // The broker may take long, and a plugin that was swapped out should not wait for it.
        drop(lineup);
        let results = self.sink.send(&records).await;
        sends.end(&results);

        let refusal = records
            .iter()
            .zip(&results)
            .find_map(|(record, result)| Some(format!("{}: {}", record.topic, result.as_ref().err()?)));
        self.voice.condition(Subject::SideTopics, refusal);
        let mut acknowledged = Vec::with_capacity(copies.len());
        for (copy, result) in copies.iter().zip(&results) {
            if copy.to == SideTopic::DeadLetters && result.is_ok() {
                self.voice.about(&copy.message, &copy.reason, "dead letter");
            }
            acknowledged.push((copy.ticket, result.is_ok()));
        }
        self.events.send(Event::Copied(acknowledged)).ok();
    }
}
