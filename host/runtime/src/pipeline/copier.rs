//! Writes messages to side topics.

use std::sync::Arc;

use weir_brokers::{SendError, Sink};
use weir_core::{
    Publish,
    side::{Provenance, SideTopic, is_whole, smaller_copies},
};
use weir_engine::SideCopy;

use super::{
    Event, PluginSet,
    log::{PipelineLog, Subject},
};
use crate::telemetry::traces::{PipelineSpans, Sends};

pub struct Copier {
    config: Arc<weir_config::Pipeline>,
    spans: Arc<PipelineSpans>,
    sink: Arc<dyn Sink>,
    log: Arc<PipelineLog>,
}

impl Copier {
    pub fn new(
        config: Arc<weir_config::Pipeline>,
        spans: Arc<PipelineSpans>,
        sink: Arc<dyn Sink>,
        log: Arc<PipelineLog>,
    ) -> Self {
        Self { config, spans, sink, log }
    }

    pub async fn copy(self: Arc<Self>, plugins: PluginSet, copies: Vec<SideCopy>) -> Event {
        let mut sends = Sends::default();
        let records = copies.iter().enumerate().map(|(index, copy)| {
            let policy = plugins.policy.as_ref().filter(|_| matches!(copy.to, SideTopic::Deferred(_)));
            let handler = plugins.on(copy.route);
            let (plugin, identity) = policy.map_or((handler.digest(), handler.identity()), |policy| {
                (policy.digest(), policy.identity())
            });
            let provenance = Provenance::of(&copy.message, copy.attempts, &copy.reason, &plugin.to_string());
            let topic = self.config.side_topic(copy.to);
            let span = self.spans.copy(&mut sends, index, copy, &topic);
            Provenance { span, plugin_name: identity.map(ToString::to_string), ..provenance }
                .copy(&copy.message.record, &topic)
        });
        let records: Vec<_> = records.collect();
        // The broker may take long, and a plugin that was swapped out should not wait for it.
        drop(plugins);
        let mut results = self.sink.send_copies(&records).await;
        for ((copy, record), result) in copies.iter().zip(&records).zip(&mut results) {
            self.shrink_until_taken(copy, record, result).await;
        }
        sends.end(&results);

        let mut refusal = None;
        for ((copy, record), result) in copies.iter().zip(&records).zip(&results) {
            match result {
                Ok(()) if copy.to == SideTopic::DeadLetters => {
                    self.log.about(&copy.message, &copy.reason, "dead letter")
                }
                Ok(()) => {}
                Err(SendError::BadRecord(why)) if copy.to.comes_back() => self.log.about(
                    &copy.message,
                    &copy.reason,
                    &format!("runs without its side topic: {why}"),
                ),
                Err(error) => drop(refusal.get_or_insert_with(|| format!("{}: {error}", record.topic))),
            }
        }
        self.log.condition(Subject::SideTopics, refusal);
        Event::Copied(copies.iter().map(|copy| copy.ticket).zip(results).collect())
    }

    async fn shrink_until_taken(
        &self,
        copy: &SideCopy,
        record: &Publish,
        result: &mut Result<(), SendError>,
    ) {
        let mut smaller = smaller_copies(record, copy.to);
        while let Err(SendError::BadRecord(_)) = result
            && let Some(smaller) = smaller.next()
            && let Some(answer) = self.sink.send_copies(std::slice::from_ref(&smaller)).await.pop()
        {
            if answer.is_ok() && !is_whole(&smaller.headers) {
                let what =
                    "too large for the dead-letter topic, so a part of the record is left out of its letter";
                self.log.about(&copy.message, &copy.reason, what);
            }
            *result = answer;
        }
    }
}
