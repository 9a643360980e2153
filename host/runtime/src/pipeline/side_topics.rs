//! What Weir wants of a side topic, and what it means when the topic has less.

use std::time::Duration;

use humantime::format_duration;
use weir_brokers::{Ability, NewTopic, TopicInfo};
use weir_config::ConfigError;
use weir_core::side::{MAX_HEADER_BYTES, SideTopic};

/// Kafka's default, for a source whose settings this client may not read.
const USUAL_RECORD_BYTES: usize = 1_048_588;
/// A topic's limit holds for compressed bytes, so a record in it can be many times larger.
const COMPRESSION_HEADROOM: usize = 16;
const MOST_HEADROOM_BYTES: usize = 64 << 20;
/// How long a message that is due back may wait for a pipeline that is stopped.
const REDELIVERY_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn wanted(
    config: &weir_config::Pipeline,
    name: &str,
    side: SideTopic,
    sources: &[TopicInfo],
) -> NewTopic {
    let largest = |measure: fn(&TopicInfo) -> u32| sources.iter().map(measure).max().unwrap_or(1);
    let limit =
        sources.iter().filter_map(|source| source.max_record_bytes).max().unwrap_or(USUAL_RECORD_BYTES);
    // Without a log, a retention would delete only what has not been consumed.
    let redelivery = config.broker.can(Ability::KeepLog).then_some(REDELIVERY_RETENTION);
    let (partitions, retention) = match side {
        SideTopic::DeadLetters => (1, config.dead_letters_keep),
        SideTopic::Replay => (1, redelivery),
        SideTopic::Retry(delay) => (largest(|source| source.partitions), redelivery.map(|keep| delay + keep)),
        SideTopic::Deferred(_) => (largest(|source| source.partitions), redelivery),
    };
    let uncompressed = limit.saturating_mul(COMPRESSION_HEADROOM).min(MOST_HEADROOM_BYTES).max(limit);
    let most_durable = config.topics.iter().zip(sources).rev().max_by_key(|(_, it)| it.min_insync_replicas);
    NewTopic {
        name: name.to_owned(),
        partitions,
        replication: sources
            .iter()
            .map(|source| source.replication)
            .max()
            .unwrap_or(NewTopic::BROKER_DEFAULT),
        max_record_bytes: (uncompressed + MAX_HEADER_BYTES).min(i32::MAX as usize),
        retention,
        beside: most_durable.map(|(name, _)| name.clone()),
    }
}

/// Refuses a retry topic that would delete its messages before they are due.
pub fn check_retention(
    config: &weir_config::Pipeline,
    name: &str,
    info: &TopicInfo,
) -> Result<(), ConfigError> {
    let delay = config.retry_delay_of(name).filter(|delay| config.retry.topics.contains(delay));
    match delay.zip(info.retention) {
        Some((delay, keep)) if keep <= delay && config.broker.can(Ability::KeepLog) => {
            let problem = format!(
                "topic {name:?} keeps a message for {}, so it would be gone before its retry; \
                 use shorter delays, or have the topic made with a longer `retention.ms`",
                format_duration(keep)
            );
            Err(ConfigError::at(config.key("retry.topics"), problem))
        }
        _ => Ok(()),
    }
}

pub fn compaction_warning(name: &str, info: &TopicInfo) -> Option<String> {
    info.compacts.then(|| {
        format!(
            "{name} is compacted, so it keeps one message of each key; set its `cleanup.policy` to delete"
        )
    })
}

/// Says in what the cluster gives a new topic less than is wanted.
pub fn shortfall(wanted: &NewTopic, allowed: &TopicInfo) -> Option<String> {
    let keep = allowed.retention.filter(|keep| wanted.retention.is_none_or(|wanted| *keep < wanted));
    let bytes = allowed.max_record_bytes.filter(|bytes| *bytes < wanted.max_record_bytes);
    let limits = [
        keep.map(|keep| format!("keeps messages for {}", format_duration(keep))),
        allowed.retention_bytes.map(|bytes| format!("keeps {bytes} bytes a partition")),
        bytes.map(|bytes| format!("takes records of up to {bytes} bytes")),
        (wanted.replication != NewTopic::BROKER_DEFAULT
            && (1..wanted.replication).contains(&allowed.replication))
        .then(|| format!("has {} replicas", allowed.replication)),
    ];
    let limits: Vec<_> = limits.into_iter().flatten().collect();
    (!limits.is_empty())
        .then(|| format!("under the cluster's policy, {} {}", wanted.name, limits.join(" and ")))
}
