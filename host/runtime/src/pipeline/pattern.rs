//! Follows a `topic_pattern`: tells the driver when topics have come or gone.

use std::{borrow::Cow, sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::sleep};
use weir_brokers::{Broker, BrokerError};

use super::{
    Event,
    log::{PipelineLog, Subject},
};

const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// The source topics as they are now.
pub struct Sources {
    pub topics: Vec<String>,
    pub partitions: usize,
    /// The shortest.
    pub retention: Option<Duration>,
}

/// Those that the pipeline names, or that its pattern matches now.
pub async fn source_topics(
    broker: &dyn Broker,
    config: &weir_config::Pipeline,
) -> Result<Vec<String>, BrokerError> {
    match &config.topic_pattern {
        Some(pattern) => Ok(pattern.select(&broker.topics().await?)),
        None => Ok(config.topics.clone()),
    }
}

/// The pipeline as if it named those topics.
pub async fn with_source_topics<'a>(
    broker: &dyn Broker,
    config: &'a weir_config::Pipeline,
) -> Result<Cow<'a, weir_config::Pipeline>, BrokerError> {
    let mut named = Cow::Borrowed(config);
    if config.topic_pattern.is_some() {
        let topics = source_topics(broker, config).await?;
        let named = named.to_mut();
        (named.topics, named.topic_pattern) = (topics, None);
    }
    Ok(named)
}

pub fn no_match(config: &weir_config::Pipeline) -> Option<String> {
    let pattern = &config.topic_pattern.as_ref()?.text;
    Some(format!(
        "no topic's whole name matches '{pattern}' yet; if one should, check the pattern and the right to describe it"
    ))
}

/// Runs until it is dropped.
pub async fn follow(
    broker: Arc<dyn Broker>,
    config: Arc<weir_config::Pipeline>,
    mut known: Vec<String>,
    log: Arc<PipelineLog>,
    events: mpsc::UnboundedSender<Event>,
) {
    loop {
        log.condition(Subject::Pattern, no_match(&config).filter(|_| known.is_empty()));
        sleep(LOOK_INTERVAL).await;
        match changed_sources(&*broker, &config, &known).await {
            Ok(Some(sources)) => {
                known.clone_from(&sources.topics);
                events.send(Event::Sources(sources)).ok();
            }
            Ok(None) => {}
            // The source tells of a broker that is out of reach.
            Err(error) => tracing::debug!(pipeline = config.name, %error, "cannot look for new topics"),
        }
    }
}

async fn changed_sources(
    broker: &dyn Broker,
    config: &weir_config::Pipeline,
    known: &[String],
) -> Result<Option<Sources>, BrokerError> {
    let topics = source_topics(broker, config).await?;
    if topics == known {
        return Ok(None);
    }
    let mut infos = Vec::new();
    for topic in &topics {
        infos.extend(broker.describe(topic).await?);
    }
    let partitions = infos.iter().map(|info| info.partitions as usize).sum();
    Ok(Some(Sources { topics, partitions, retention: infos.iter().filter_map(|info| info.retention).min() }))
}
