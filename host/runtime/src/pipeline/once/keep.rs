//! How long ids are kept when `keep` is not set: for as long as their messages can be read again.
//!
//! A topic's retention is only the least. Brokers delete whole files, and a compacted topic keeps a
//! key's last record for ever, so the topics are asked what they really hold.

use std::time::Duration;

use jiff::Timestamp;
use weir_brokers::{Ability, Broker, BrokerError, Start};
use weir_core::side::SideTopic;

use crate::pipeline::pattern::source_topics;

const DAY: Duration = Duration::from_hours(24);
const WEEK: Duration = Duration::from_hours(7 * 24);
pub const SHORTEST: Duration = WEEK;
pub const LONGEST: Duration = Duration::from_hours(90 * 24);
/// Dead letters usually stay for ever, and only the duplicate of one has an id to lose.
const LONGEST_FOR_DEAD_LETTERS: Duration = Duration::from_hours(30 * 24);
/// How long an answer holds.
pub const GOOD_FOR: Duration = Duration::from_mins(10);
/// Well over [`GOOD_FOR`], and over the usual difference between a producer's clock and the store's.
const MARGIN: Duration = Duration::from_hours(6);

pub fn configured(config: &weir_config::Pipeline) -> Option<Duration> {
    config.idempotency.as_ref().and_then(|idempotency| idempotency.keep)
}

/// A dead letter that is older may have a duplicate that was done, and whose id has expired.
pub fn for_dead_letters(config: &weir_config::Pipeline) -> Option<Duration> {
    config.idempotency.is_some().then(|| configured(config).unwrap_or(LONGEST_FOR_DEAD_LETTERS))
}

/// For a group whose expiry has left no record.
pub fn assumed_horizon(config: &weir_config::Pipeline) -> Timestamp {
    ago(configured(config).unwrap_or(SHORTEST))
}

pub fn ago(span: Duration) -> Timestamp {
    Timestamp::now().checked_sub(span).unwrap_or(Timestamp::MIN)
}

/// `side_topics` are those that the pipeline reads.
pub async fn by_default(
    broker: &dyn Broker,
    config: &weir_config::Pipeline,
    side_topics: &[String],
) -> Result<Duration, BrokerError> {
    let dead_letters = config.side_topic(SideTopic::DeadLetters);
    let has_dead_letter_topic = broker.describe(&dead_letters).await?.is_some();
    let retries: Duration = config.retry.topics.iter().sum();
    let mut keep = SHORTEST.max(retries + DAY);
    if !config.broker.can(Ability::KeepLog) {
        // A queue tells its length, and not its messages' age.
        if has_dead_letter_topic {
            let queue = broker.starting_points(&config.group, &dead_letters, Start::Earliest).await?;
            if queue.iter().any(|point| point.start < Some(point.end)) {
                keep = keep.max(LONGEST_FOR_DEAD_LETTERS);
            }
        }
        return Ok(keep.min(LONGEST));
    }
    for topic in &source_topics(broker, config).await? {
        let Some(info) = broker.describe(topic).await? else { continue };
        let retention = if info.keeps_for_ever() { LONGEST } else { info.retention.unwrap_or_default() };
        keep = outlasting(broker, topic, keep.max(retention.saturating_add(DAY)), LONGEST).await?;
    }
    for topic in side_topics {
        keep = outlasting(broker, topic, keep, LONGEST).await?;
    }
    if has_dead_letter_topic {
        keep = outlasting(broker, &dead_letters, keep, LONGEST_FOR_DEAD_LETTERS).await?;
        // A letter that Weir has renewed is older than the broker says.
        if !config.broker.can(Ability::RetentionPerTopic)
            && broker.stretches(&dead_letters, None).await?.iter().any(|stretch| stretch.length() > 0)
        {
            keep = keep.max(LONGEST_FOR_DEAD_LETTERS);
        }
    }
    Ok(keep.min(LONGEST))
}

/// Lengthens `keep` until it reaches back past the topic's oldest record, or to `most`.
async fn outlasting(
    broker: &dyn Broker,
    topic: &str,
    mut keep: Duration,
    most: Duration,
) -> Result<Duration, BrokerError> {
    let all = broker.stretches(topic, Some(0)).await?;
    while keep < most {
        let covered = broker.stretches(topic, Some(ago(keep - MARGIN).as_millisecond())).await?;
        if all
            .iter()
            .zip(&covered)
            .all(|(all, covered)| all.offsets.is_empty() || covered.offsets.start <= all.offsets.start)
        {
            break;
        }
        keep = most.min(keep + WEEK);
    }
    Ok(keep)
}
