//! `weir run --create-topics`: for a first try, on a broker that has none of a pipeline's topics.

use std::time::Duration;

use anyhow::{Context, Result};
use tracing::info;
use weir_brokers::{Ability, NewTopic};
use weir_config::Config;
use weir_core::side::SideTopic;

/// Kafka's defaults.
const RECORD_BYTES: usize = 1_048_588;
const RETENTION: Duration = Duration::from_hours(7 * 24);

pub async fn create(config: &Config) -> Result<()> {
    let broker = weir_runtime::connect(config)?;
    for pipeline in config.pipelines.values() {
        // One pipeline may read another's dead letters, and those have settings of their own.
        let is_dead_letters = |name: &String| {
            config.pipelines.values().any(|owner| owner.side_topic(SideTopic::DeadLetters) == *name)
        };
        let named = pipeline.topics.iter().chain(&pipeline.allow.publish);
        for name in named.filter(|name| !is_dead_letters(name)) {
            if broker.describe(name).await.context("cannot create the topics")?.is_some() {
                continue;
            }
            let topic = NewTopic {
                name: name.clone(),
                partitions: NewTopic::BROKER_DEFAULT,
                replication: NewTopic::BROKER_DEFAULT,
                max_record_bytes: RECORD_BYTES,
                retention: pipeline.broker.can(Ability::KeepLog).then_some(RETENTION),
                beside: None,
            };
            broker.create(&topic).await?;
            info!(pipeline = pipeline.name, topic = name, "created a topic");
        }
    }
    Ok(())
}
