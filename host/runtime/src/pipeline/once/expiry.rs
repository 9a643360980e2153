//! Removes old ids, in the log and in the plugin's database alike.
//!
//! Age alone is not enough: a pipeline that was stopped or stuck for longer than `keep` has yet to meet
//! its redeliveries. So each round records the horizon, waits until the group has finished what its
//! topics hold, and only then removes the ids that were too old when the round began.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use weir_brokers::{Ability, Broker, BrokerError, Start, StartingPoint};
use weir_core::Offset;
use weir_engine::Verdict;
use weir_sql::{Database, SqlError};
use weir_store::{Horizon, IdempotencyLog};

use super::keep;
use crate::{pipeline::Topics, services::Services};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// Ids stay up to this long past the horizon, for clocks that differ and for copies on their way.
const GRACE: Duration = Duration::from_mins(10);
const WAIT_WORTH_A_WARNING: Duration = Duration::from_hours(24);
/// A queue hands out its redeliveries first, so they are over soon after it is consumed again.
const REDELIVERY_TIME: Duration = Duration::from_mins(10);

pub enum Ids {
    Log(IdempotencyLog),
    Sql(Arc<Database>),
}

/// Expires ids for as long as it lives.
pub struct Expiry {
    has_progressed: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Expiry {
    pub fn start(
        ids: Ids,
        config: &Arc<weir_config::Pipeline>,
        services: &Services,
        topics: &Topics,
    ) -> Self {
        // A swap may add the deferred topics later.
        let possible = Topics::needed(config, true).filter(|side| side.comes_back());
        let side_topics =
            possible.map(|side| config.side_topic(side)).chain(topics.redeliveries.keys().cloned());
        let has_commits = topics.starts.has_commits();
        let keep = keep::configured(config).unwrap_or(keep::SHORTEST);
        let has_progressed = Arc::<AtomicBool>::default();
        let rounds = Rounds {
            ids,
            config: config.clone(),
            broker: services.broker.clone(),
            horizon: services.store.horizon(&config.group),
            side_topics: side_topics.collect(),
            read_at_start: topics.redeliveries.keys().cloned().collect(),
            pause: (keep / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            may_have_expired: has_commits,
            default_keep: None,
            has_progressed: has_progressed.clone(),
        };
        Self { has_progressed, _task: AbortOnDropHandle::new(tokio::spawn(rounds.run())) }
    }

    pub fn note(&self, verdicts: &[Verdict]) {
        if verdicts.iter().any(Verdict::finishes) {
            self.has_progressed.store(true, Ordering::Relaxed);
        }
    }
}

struct Rounds {
    ids: Ids,
    config: Arc<weir_config::Pipeline>,
    broker: Arc<dyn Broker>,
    horizon: Horizon,
    /// Those that the pipeline may read. Not all exist.
    side_topics: BTreeSet<String>,
    read_at_start: BTreeSet<String>,
    pause: Duration,
    /// The group ran before this start, so a horizon that is missing may have been lost.
    may_have_expired: bool,
    default_keep: Option<(Duration, Instant)>,
    has_progressed: Arc<AtomicBool>,
}

type Partition = (String, i32);

impl Rounds {
    async fn run(mut self) {
        loop {
            if let Err(error) = self.round().await {
                warn!(pipeline = self.config.name, %error, "old ids were not expired; trying again later");
            }
            sleep(self.pause).await;
        }
    }

    async fn round(&mut self) -> Result<()> {
        if self.may_have_expired && self.horizon.get().await?.is_none() {
            self.horizon.advance(keep::assumed_horizon(&self.config)).await?;
        }
        self.may_have_expired = false;
        let keep = self.keep().await?;
        let began = Instant::now();
        // First, so that a replay either sees it, or has its copies waited for.
        self.horizon.advance(keep::ago(keep)).await?;
        if self.config.broker.can(Ability::KeepLog) {
            self.await_commits().await?;
        } else {
            self.await_progress(keep).await;
        }
        let age = || keep + GRACE.min(keep / 8) + began.elapsed();
        match &self.ids {
            Ids::Log(log) => log.expire(age()).await?,
            // One call deletes only so many, and a long wait leaves more.
            Ids::Sql(database) => {
                let without_data = |error: SqlError| anyhow!(error.class());
                while database.expire(&self.config.group, age()).await.map_err(without_data)? > 0 {}
            }
        }
        Ok(())
    }

    async fn keep(&mut self) -> Result<Duration, BrokerError> {
        let recent = self.default_keep.filter(|(_, at)| at.elapsed() < keep::GOOD_FOR);
        if let Some(keep) = keep::configured(&self.config).or(recent.map(|(keep, _)| keep)) {
            return Ok(keep);
        }
        let keep = keep::by_default(&*self.broker, &self.config, &self.existing_side_topics().await?).await?;
        self.default_keep = Some((keep, Instant::now()));
        Ok(keep)
    }

    /// Until the commits have passed what the topics hold now, or for the longest that ids are kept by default.
    async fn await_commits(&self) -> Result<(), BrokerError> {
        let (began, mut has_warned) = (Instant::now(), false);
        let mut ends: HashMap<Partition, Offset> =
            self.unfinished().await?.into_iter().map(|(partition, point)| (partition, point.end)).collect();
        while let Some((topic, partition)) = ends.keys().next()
            && began.elapsed() < keep::LONGEST
        {
            if !has_warned && began.elapsed() > WAIT_WORTH_A_WARNING {
                has_warned = true;
                warn!(
                    pipeline = self.config.name,
                    topic,
                    partition,
                    "a message has waited for over a day; no id expires until it is finished"
                );
            }
            sleep(self.pause).await;
            // Starting over after an error could keep a group that always lags from ever expiring.
            if let Ok(now) = self.unfinished().await {
                ends.retain(|partition, end| {
                    now.get(partition).is_some_and(|point| point.start < Some(*end))
                });
            }
        }
        Ok(())
    }

    /// For a broker without offsets.
    async fn await_progress(&self, keep: Duration) {
        self.has_progressed.store(false, Ordering::Relaxed);
        while !self.has_progressed.load(Ordering::Relaxed) {
            sleep(self.pause).await;
        }
        sleep(REDELIVERY_TIME.min(keep)).await;
    }

    /// The partitions whose commit is short of their end.
    async fn unfinished(&self) -> Result<HashMap<Partition, StartingPoint>, BrokerError> {
        let weir_config::Pipeline { group, topics, broker, .. } = &*self.config;
        let side_group = broker.groups(group).pop().unwrap_or_else(|| group.clone());
        let mut read: Vec<_> = topics.iter().map(|topic| (group, topic.clone())).collect();
        for topic in self.existing_side_topics().await? {
            // Most are empty, and this is cheaper to ask than a commit.
            if self.broker.stretches(&topic, None).await?.iter().any(|stretch| stretch.length() > 0) {
                read.push((&side_group, topic));
            }
        }
        let mut unfinished = HashMap::new();
        for (group, topic) in read {
            let points = self.broker.starting_points(group, &topic, Start::Earliest).await?;
            let behind = points.into_iter().filter(|point| point.start < Some(point.end));
            unfinished.extend(behind.map(|point| ((topic.clone(), point.partition), point)));
        }
        Ok(unfinished)
    }

    async fn existing_side_topics(&self) -> Result<Vec<String>, BrokerError> {
        let mut existing = Vec::new();
        for topic in &self.side_topics {
            match self.broker.describe(topic).await {
                // A pipeline that does not defer need have no right on those topics.
                Err(BrokerError::Refused(_)) if !self.read_at_start.contains(topic) => {}
                info => existing.extend(info?.map(|_| topic.clone())),
            }
        }
        Ok(existing)
    }
}
