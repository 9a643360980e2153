//! The topics that a pipeline needs, and which of them Weir must create.

use std::{collections::BTreeMap, time::Duration};

use humantime::format_duration;
use tracing::{info, warn};
use weir_brokers::{Ability, Bookmarks, Broker, BrokerError, NewTopic, Start, TopicInfo};
use weir_config::ConfigError;
use weir_core::{Priority, side::SideTopic};

use super::{
    bookmarks::BookmarkStore,
    pattern::{no_match, with_source_topics},
    side_topics,
    start::Starts,
};
use crate::services::Services;

pub struct Topics {
    /// Under a pattern, those that it matched.
    pub sources: Vec<String>,
    pub partitions: u32,
    pub side_partitions: u32,
    /// The shortest of the source topics'.
    pub retention: Option<Duration>,
    /// The side topics that the pipeline reads, with those that are no longer configured.
    pub redeliveries: BTreeMap<String, SideTopic>,
    pub missing: Vec<NewTopic>,
    pub starts: Starts,
    pub bookmarks: Bookmarks,
    pub warnings: Vec<String>,
    /// Those that it reads and that exist, with their numbers of partitions.
    read: Vec<(String, u32)>,
}

impl Topics {
    /// Deferred topics come with `reorder` and not with a policy, so that a swap needs no rebalance.
    pub fn needed(config: &weir_config::Pipeline, reorder: bool) -> impl Iterator<Item = SideTopic> {
        let retries = config.retry.topics.iter().copied().map(SideTopic::Retry);
        [SideTopic::DeadLetters, SideTopic::Replay]
            .into_iter()
            .chain(retries)
            .chain(deferred_topics().filter(move |_| reorder))
    }

    pub fn has_deferred(&self) -> bool {
        deferred_topics().all(|wanted| self.redeliveries.values().any(|side| *side == wanted))
    }

    /// Changes nothing.
    pub async fn survey(
        broker: &dyn Broker,
        config: &weir_config::Pipeline,
        reorder: bool,
    ) -> anyhow::Result<Self> {
        let (no_match, config) = (no_match(config), &*with_source_topics(broker, config).await?);
        let existing = broker.topics().await?;
        let (mut sources, mut read) = (Vec::new(), Vec::new());
        for topic in &config.topics {
            let source = require(broker, topic, &existing, config.key("topics")).await?;
            read.push((topic.clone(), source.partitions));
            sources.push(source);
        }
        let retention = sources.iter().filter_map(|source| source.retention).min();
        check_waits(broker, config, retention)?;
        let starts = Starts::ask(broker, config).await?;
        for topic in &config.allow.publish {
            require(broker, topic, &existing, config.key("allow.publish")).await?;
        }

        let mut sides: BTreeMap<_, _> =
            Self::needed(config, reorder).map(|side| (config.side_topic(side), side)).collect();
        for name in existing.iter().chain(&broker.remembered_topics(&config.group).await?) {
            sides.extend(config.retry_delay_of(name).map(|delay| (name.clone(), SideTopic::Retry(delay))));
        }
        for side in deferred_topics().filter(|_| !reorder) {
            // Not every broker lists its topics.
            let name = config.side_topic(side);
            if existing.contains(&name) || (existing.is_empty() && broker.describe(&name).await?.is_some()) {
                sides.insert(name, side);
            }
        }
        let (mut missing, mut warnings, mut side_partitions) = (Vec::new(), Vec::new(), 0);
        for (name, side) in &sides {
            let partitions = match broker.describe(name).await? {
                Some(info) => {
                    side_topics::check_retention(config, name, &info)?;
                    warnings.extend(side_topics::compaction_warning(name, &info));
                    read.extend(side.comes_back().then(|| (name.clone(), info.partitions)));
                    info.partitions
                }
                None => missing.push_mut(side_topics::wanted(config, name, *side, &sources)).partitions,
            };
            side_partitions += if side.comes_back() { partitions } else { 0 };
        }
        if let Some(name) = config.broker.ledger_topic(&config.group)
            && broker.describe(&name).await?.is_none()
        {
            missing.push(side_topics::wanted(config, &name, SideTopic::Replay, &sources));
        }
        for topic in &missing {
            let allowed =
                broker.rehearse(topic).await.map_err(|error| not_created(config, &missing, error))?;
            if let Some(allowed) = allowed {
                side_topics::check_retention(config, &topic.name, &allowed)?;
                warnings.extend(side_topics::shortfall(topic, &allowed));
            }
        }
        warnings.extend(no_match.filter(|_| config.topics.is_empty()));
        sides.retain(|_, side| side.comes_back());
        let partitions = sources.iter().map(|source| source.partitions).sum();
        let bookmarks = Bookmarks::default();
        Ok(Self {
            sources: config.topics.clone(),
            partitions,
            side_partitions,
            retention,
            redeliveries: sides,
            missing,
            starts,
            bookmarks,
            warnings,
            read,
        })
    }

    /// Surveys, and creates the side topics that are missing.
    pub async fn prepare(
        broker: &dyn Broker,
        config: &weir_config::Pipeline,
        reorder: bool,
    ) -> anyhow::Result<Self> {
        let topics = Self::survey(broker, config, reorder).await?;
        topics.create_missing(broker, config).await?;
        Ok(topics)
    }

    /// All that must be done before the pipeline joins its group.
    pub async fn open(services: &Services, config: &weir_config::Pipeline) -> anyhow::Result<Self> {
        let broker = &*services.broker;
        let mut topics = Self::survey(broker, config, config.allow.reorder).await?;
        if config.broker.expires_commits() {
            match BookmarkStore::new(services, &config.group).load(&topics.read).await {
                Ok(bookmarks) => topics.bookmarks = bookmarks,
                // To go on could skip all that has come since the commits expired, or run it all again.
                Err(error) if topics.may_have_expired(config) => {
                    let doubt =
                        format!("only the store can tell whether group {:?} is new: {error}", config.group);
                    return Err(BrokerError::Unavailable(doubt).into());
                }
                Err(error) => info!(pipeline = config.name, %error, "going by the broker's commits alone"),
            }
        }
        if topics.bookmarks.is_empty() {
            topics.starts.check(config)?;
        }
        topics.create_missing(broker, config).await?;
        let retries = Vec::from_iter(
            config.retry.topics.iter().map(|delay| config.side_topic(SideTopic::Retry(*delay))),
        );
        if let Err(error) = broker.remember_topics(&config.group, &retries).await {
            warn!(pipeline = config.name, %error, "cannot note the retry queues; keep their delays until a later start has");
        }
        if !topics.sources.is_empty() {
            broker.begin(&config.group, &topics.sources, topics.starts.start, &topics.bookmarks).await?;
        }
        Ok(topics)
    }

    fn may_have_expired(&self, config: &weir_config::Pipeline) -> bool {
        let dead_letters = config.side_topic(SideTopic::DeadLetters);
        let may_have_run = self.missing.iter().all(|topic| topic.name != dead_letters);
        !self.starts.has_committed && (may_have_run || self.starts.start == Start::Latest)
    }

    async fn create_missing(
        &self,
        broker: &dyn Broker,
        config: &weir_config::Pipeline,
    ) -> anyhow::Result<()> {
        self.warnings.iter().for_each(|warning| warn!(pipeline = config.name, "{warning}"));
        for topic in &self.missing {
            broker.create(topic).await.map_err(|error| not_created(config, &self.missing, error))?;
            info!(pipeline = config.name, topic = topic.name, "created a side topic");
            // What a policy forbids to set is known only now.
            if let Some(info) = broker.describe(&topic.name).await? {
                side_topics::check_retention(config, &topic.name, &info)?;
                let news = side_topics::shortfall(topic, &info).filter(|it| {
                    config.broker.can(Ability::RetentionPerTopic) && !self.warnings.contains(it)
                });
                for warning in news.into_iter().chain(side_topics::compaction_warning(&topic.name, &info)) {
                    warn!(pipeline = config.name, "{warning}");
                }
            }
        }
        Ok(())
    }
}

fn not_created(config: &weir_config::Pipeline, missing: &[NewTopic], error: BrokerError) -> anyhow::Error {
    if matches!(error, BrokerError::Unavailable(_)) {
        return error.into();
    }
    let names: Vec<_> = missing.iter().map(|topic| topic.name.as_str()).collect();
    let problem = format!("{error}; create {} or allow Weir to", names.join(", "));
    ConfigError::at(config.key("side_topics"), problem).into()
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
        let fix = match nearest.filter(|name| strsim::levenshtein(name, topic) <= 2) {
            Some(name) => format!("did you mean {name:?}?"),
            None => "correct the name, or create it, as `weir run --create-topics` does".to_owned(),
        };
        ConfigError::at(key, format!("the broker has no topic {topic:?}; {fix}")).into()
    })
}

/// Refuses a wait that the broker would cut short.
fn check_waits(
    broker: &dyn Broker,
    config: &weir_config::Pipeline,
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
