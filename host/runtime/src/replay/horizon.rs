//! Keeps a replay from reaching past the ids that the pipeline still has.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use weir_api::JournalEntry;

use super::{
    copier::Copier,
    reading::{Reading, in_milliseconds},
};
use crate::hosts::Hosts;

/// Ids go on expiring while a long replay runs.
const ASK_EVERY: Duration = Duration::from_secs(10);
/// So that the advice still holds when it is followed.
const ADVICE_MARGIN: Duration = Duration::from_mins(10);

/// Messages might run twice, so a replay leaves them unless it is forced.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; {flag}")]
pub struct PastHorizon {
    pub cause: String,
    /// How a command forces it.
    pub flag: &'static str,
}

pub struct Horizon<'a> {
    hosts: Hosts<'a>,
    pipeline: String,
    at_start: Timestamp,
    latest: Timestamp,
    asked: Instant,
}

impl<'a> Horizon<'a> {
    /// `None` if the pipeline keeps no ids, and so runs every copy.
    pub async fn of(hosts: Hosts<'a>, pipeline: &str) -> Result<Option<Self>> {
        let horizon = |at_start| Self {
            hosts,
            pipeline: pipeline.to_owned(),
            at_start,
            latest: at_start,
            asked: Instant::now(),
        };
        Ok(hosts.ids_kept_since(pipeline).await?.map(horizon))
    }

    /// A range may begin as early as it likes, if the broker has nothing there. Only reading it tells:
    /// a seek by time stops at one record from the future, whatever lies behind that.
    pub async fn check_period(&self, copier: &Copier<'_>, since: Timestamp, until: Timestamp) -> Result<()> {
        if since >= self.at_start {
            return Ok(());
        }
        let period = in_milliseconds(since, until);
        for topic in &copier.pipeline.topics {
            let stretches = copier.broker.stretches(topic, Some(period.start)).await?;
            let mut reading = Reading::start(copier, topic, &stretches, period.clone()).await?;
            while let Some((_, record)) = reading.next(copier).await? {
                self.check_age(record.timestamp_ms)?;
            }
        }
        Ok(())
    }

    fn check_age(&self, timestamp_ms: i64) -> Result<()> {
        if timestamp_ms >= self.at_start.as_millisecond() {
            return Ok(());
        }
        let margin = self.at_start.duration_until(Timestamp::now()).unsigned_abs() / 8;
        let later = self.at_start.checked_add(margin.min(ADVICE_MARGIN))?;
        bail!(
            "the range has messages from before {:.0}, whose ids may have expired, so those that were \
             done would run twice; give --since {later:.3}, or --force to run the whole range again",
            self.at_start
        )
    }

    pub fn check_entry(&self, entry: &JournalEntry) -> Result<()> {
        let cause = format!(
            "entry {} is from before {:.0}, and ids that old may have expired, so messages that were also done \
             would run twice",
            entry.id, self.at_start
        );
        ensure!(entry.at >= self.at_start, PastHorizon { cause, flag: "give --force to run them all" });
        Ok(())
    }

    /// Fails if the ids of this time have expired, also since the replay began.
    pub async fn check_record(&mut self, timestamp_ms: i64) -> Result<()> {
        self.check_age(timestamp_ms)?;
        if self.asked.elapsed() > ASK_EVERY {
            // A host that does not answer is no reason to stop halfway.
            self.latest =
                self.hosts.ids_kept_since(&self.pipeline).await.ok().flatten().unwrap_or(self.latest);
            self.asked = Instant::now();
        }
        ensure!(
            timestamp_ms >= self.latest.as_millisecond(),
            "ids from before {:.0} have begun to expire meanwhile; run it again with a later --since",
            self.latest
        );
        Ok(())
    }
}
