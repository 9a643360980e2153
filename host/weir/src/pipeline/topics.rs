//! The topics that a pipeline needs, and which of them Weir must create.

use std::{collections::BTreeMap, time::Duration};

use humantime::format_duration;
use tracing::info;
use weir_brokers::{Ability, Broker, BrokerError, NewTopic, Start, StartingPoint, TopicInfo};
use weir_engine::{
    Priority,
    side::{MAX_HEADER_BYTES, SideTopic},
};

use crate::config::{self, ConfigError};

/// Kafka's default, for a source whose settings this client may not read.
const USUAL_RECORD_BYTES: usize = 1_048_588;
/// A topic's limit holds for compressed bytes, so a record in it can be many times larger.
const COMPRESSION_HEADROOM: usize = 16;
const MOST_HEADROOM_BYTES: usize = 64 << 20;
/// How long a message that is due back may wait for a pipeline that is stopped.
const COMEBACK_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Topics {
    pub partitions: u32,
    pub side_partitions: u32,
    /// The shortest of the source topics'.
    pub retention: Option<Duration>,
    /// The side topics that the pipeline reads, with those that are no longer configured.
    pub comebacks: BTreeMap<String, SideTopic>,
    pub missing: Vec<NewTopic>,
    pub starts: Vec<(String, StartingPoint)>,
}

impl Topics {
    /// Deferred topics come with `reorder` and not with a policy, so that a swap needs no rebalance.
    pub fn needed(config: &config::Pipeline, reorder: bool) -> impl Iterator<Item = SideTopic> {
        let retries = config.retry.topics.iter().copied().map(SideTopic::Retry);
        [SideTopic::DeadLetters, SideTopic::Replay]
            .into_iter()
            .chain(retries)
            .chain(deferred_topics().filter(move |_| reorder))
    }

    pub fn has_deferred(&self) -> bool {
        deferred_topics().all(|wanted| self.comebacks.values().any(|side| *side == wanted))
    }

    /// Changes nothing.
    pub async fn survey(
        broker: &dyn Broker,
        config: &config::Pipeline,
        reorder: bool,
    ) -> anyhow::Result<Self> {
        let existing = broker.topics().await?;
        let (mut sources, mut starts) = (Vec::new(), Vec::new());
        for topic in &config.topics {
            sources.push(require(broker, topic, &existing, config.key("topics")).await?);
            starts.extend(
                starting_points(broker, config, topic).await?.into_iter().map(|point| (topic.clone(), point)),
            );
        }
        // A missing right on the side group must refuse the start, not strand what is retried or deferred.
        for (group, topic) in config.broker.groups(&config.group).iter().skip(1).zip(&config.topics) {
            broker.starting_points(group, topic, Start::Earliest).await?;
        }
        for topic in &config.allow.publish {
            require(broker, topic, &existing, config.key("allow.publish")).await?;
        }

        let mut sides: BTreeMap<_, _> =
            Self::needed(config, reorder).map(|side| (config.side_topic(side), side)).collect();
        for name in &existing {
            sides.extend(config.retry_delay_of(name).map(|delay| (name.clone(), SideTopic::Retry(delay))));
        }
        for side in deferred_topics().filter(|_| !reorder) {
            // Not every broker lists its topics.
            let name = config.side_topic(side);
            if existing.contains(&name) || (existing.is_empty() && broker.describe(&name).await?.is_some()) {
                sides.insert(name, side);
            }
        }
        let (mut missing, mut side_partitions) = (Vec::new(), 0);
        for (name, side) in &sides {
            let partitions = match broker.describe(name).await? {
                Some(info) => info.partitions,
                None => missing.push_mut(new_topic(config, name, *side, &sources)).partitions,
            };
            side_partitions += if side.comes_back() { partitions } else { 0 };
        }
        if let Some(name) = config.broker.ledger_topic(&config.group)
            && broker.describe(&name).await?.is_none()
        {
            missing.push(new_topic(config, &name, SideTopic::Replay, &sources));
        }
        sides.retain(|_, side| side.comes_back());
        let partitions = sources.iter().map(|source| source.partitions).sum();
        let retention = sources.iter().filter_map(|source| source.retention).min();
        check_waits(broker, config, retention)?;
        Ok(Self { partitions, side_partitions, retention, comebacks: sides, missing, starts })
    }

    /// Surveys, and creates the side topics that are missing.
    pub async fn prepare(
        broker: &dyn Broker,
        config: &config::Pipeline,
        reorder: bool,
    ) -> anyhow::Result<Self> {
        let topics = Self::survey(broker, config, reorder).await?;
        for topic in &topics.missing {
            match broker.create(topic).await {
                Ok(()) => info!(pipeline = config.name, topic = topic.name, "created a side topic"),
                Err(error @ BrokerError::Unavailable(_)) => return Err(error.into()),
                Err(error) => {
                    let names: Vec<_> = topics.missing.iter().map(|topic| topic.name.as_str()).collect();
                    let problem = format!("{error}; create {} or allow Weir to", names.join(", "));
                    return Err(ConfigError::at(config.key("side_topics"), problem).into());
                }
            }
        }
        Ok(topics)
    }
}

fn deferred_topics() -> impl Iterator<Item = SideTopic> {
    Priority::ALL.into_iter().filter(|class| *class != Priority::Critical).map(SideTopic::Deferred)
}

async fn require(
    broker: &dyn Broker,
    topic: &str,
    existing: &[String],
    key: String,
) -> anyhow::Result<TopicInfo> {
    broker.describe(topic).await?.ok_or_else(|| {
        let nearest = existing.iter().min_by_key(|name| strsim::levenshtein(name, topic));
        let mend = match nearest.filter(|name| strsim::levenshtein(name, topic) <= 2) {
            Some(name) => format!("did you mean {name:?}?"),
            None => "correct the name, or create it, as `weir run --create-topics` does".to_owned(),
        };
        ConfigError::at(key, format!("the broker has no topic {topic:?}; {mend}")).into()
    })
}

async fn starting_points(
    broker: &dyn Broker,
    config: &config::Pipeline,
    topic: &str,
) -> anyhow::Result<Vec<StartingPoint>> {
    let points = broker.starting_points(&config.group, topic, config.start).await?;
    if let Some(point) = points.iter().find(|point| point.start.is_none()) {
        let problem = format!(
            r#"group {:?} has no commit on {topic}/{}; correct `group`, or set start to "earliest" or "latest""#,
            config.group, point.partition
        );
        return Err(ConfigError::at(config.key("start"), problem).into());
    }
    Ok(points)
}

/// Refuses a wait that the broker would cut short.
fn check_waits(
    broker: &dyn Broker,
    config: &config::Pipeline,
    retention: Option<Duration>,
) -> Result<(), ConfigError> {
    if let Some(why) = config.broker.lacks(Ability::RetentionPerTopic)
        && let Some(keep) = retention.filter(|keep| config.retry.topics.iter().any(|delay| delay >= keep))
    {
        let problem = format!("{why}, which is {}; use shorter delays", format_duration(keep));
        return Err(ConfigError::at(config.key("retry.topics"), problem));
    }
    for (key, wait) in [("timeout", config.timeout), ("retry.patience", config.retry.patience)] {
        if let Some(hold) = broker.longest_hold().filter(|hold| wait > *hold) {
            let problem = format!(
                "a message goes back to the broker after {}; shorten this, or raise the broker's \
                 `consumer_timeout` and the property `consumer.timeout.ms`",
                format_duration(hold)
            );
            return Err(ConfigError::at(config.key(key), problem));
        }
    }
    Ok(())
}

fn new_topic(config: &config::Pipeline, name: &str, side: SideTopic, sources: &[TopicInfo]) -> NewTopic {
    let largest = |measure: fn(&TopicInfo) -> u32| sources.iter().map(measure).max().unwrap_or(1);
    let limit =
        sources.iter().filter_map(|source| source.max_record_bytes).max().unwrap_or(USUAL_RECORD_BYTES);
    // Without a log, a retention would delete only what has not been consumed.
    let comeback = config.broker.can(Ability::KeepLog).then_some(COMEBACK_RETENTION);
    let (partitions, retention) = match side {
        SideTopic::DeadLetters => (1, config.dead_letters_keep),
        SideTopic::Replay => (1, comeback),
        SideTopic::Retry(delay) => (largest(|source| source.partitions), comeback.map(|keep| delay + keep)),
        SideTopic::Deferred(_) => (largest(|source| source.partitions), comeback),
    };
    let uncompressed = limit.saturating_mul(COMPRESSION_HEADROOM).min(MOST_HEADROOM_BYTES).max(limit);
    NewTopic {
        name: name.to_owned(),
        partitions,
        replication: largest(|source| source.replication),
        max_record_bytes: (uncompressed + MAX_HEADER_BYTES).min(i32::MAX as usize),
        retention,
        beside: config.topics.first().cloned(),
    }
}
