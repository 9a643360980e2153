//! A pipeline's dead-letter topic, and the letters in it.

use std::sync::Arc;

use weir_brokers::{Broker, BrokerError, Browser};
use weir_engine::{
    Record,
    side::{Provenance, SideTopic},
};

use super::Filter;
use crate::config;

pub struct DeadLetters {
    pub broker: Arc<dyn Broker>,
    pub topic: String,
    pub replay_topic: String,
}

pub struct Letter {
    /// Of the dead-letter topic, as is the record's offset. Its timestamp is when it was dead-lettered.
    pub partition: i32,
    pub record: Record,
    /// `None` for a record that something other than Weir put there.
    pub provenance: Option<Provenance>,
}

impl DeadLetters {
    pub fn of(pipeline: &config::Pipeline, broker: Arc<dyn Broker>) -> Self {
        Self {
            broker,
            topic: pipeline.side_topic(SideTopic::DeadLetters),
            replay_topic: pipeline.side_topic(SideTopic::Replay),
        }
    }
}

impl Letter {
    pub fn new(partition: i32, record: Record) -> Self {
        Self { partition, provenance: Provenance::read(&record), record }
    }

    pub async fn next(browser: &mut dyn Browser) -> Result<Option<Self>, BrokerError> {
        let next = browser.next().await?;
        Ok(next.map(|(partition, record)| Self::new(partition, record)))
    }

    pub async fn next_matching(
        browser: &mut dyn Browser,
        filter: &Filter,
    ) -> Result<Option<Self>, BrokerError> {
        loop {
            match Self::next(browser).await? {
                Some(letter) if !filter.matches(&letter) => {}
                found => return Ok(found),
            }
        }
    }

    pub fn reason(&self) -> &str {
        self.provenance.as_ref().map_or("(not written by Weir)", |provenance| &provenance.reason)
    }
}
