//! Keeps a replay from reaching past the ids that the pipeline still has.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use weir_api::{JournalEntry, KeptIds, client::Client};
use weir_config::Pipeline;

use super::{
    copier::Copier,
    reading::{Reading, in_milliseconds},
};

/// Ids go on expiring while a long replay runs.
const ASK_EVERY: Duration = Duration::from_secs(10);
/// So that the advice still holds when it is followed.
const ADVICE_MARGIN: Duration = Duration::from_mins(10);

pub struct Horizon<'a> {
    client: &'a Client,
    pipeline: &'a Pipeline,
    at_start: Timestamp,
    latest: Timestamp,
    asked: Instant,
}

impl<'a> Horizon<'a> {
    /// `None` if the pipeline keeps no ids, and so runs every copy.
    pub async fn of(client: &'a Client, pipeline: &'a Pipeline) -> Result<Option<Self>> {
        let horizon = |at_start| Self { client, pipeline, at_start, latest: at_start, asked: Instant::now() };
        Ok(ask(client, pipeline).await?.map(horizon))
    }

    /// A range may begin as early as it likes, if the broker has nothing there. Only reading it tells:
    /// a seek by time stops at one record from the future, whatever lies behind that.
    pub async fn check_period(&self, copier: &Copier<'_>, since: Timestamp, until: Timestamp) -> Result<()> {
        if since >= self.at_start {
            return Ok(());
        }
        let period = in_milliseconds(since, until);
        for topic in &self.pipeline.topics {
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
        ensure!(
            entry.at >= self.at_start,
            "entry {} is from before {:.0}, and ids that old may have expired, so messages that were replayed \
             before would run twice; give --force to run them all",
            entry.id,
            self.at_start
        );
        Ok(())
    }

    /// Fails if the ids of this time have expired, also since the replay began.
    pub async fn check_record(&mut self, timestamp_ms: i64) -> Result<()> {
        self.check_age(timestamp_ms)?;
        if self.asked.elapsed() > ASK_EVERY {
            // A host that does not answer is no reason to stop halfway.
            self.latest = ask(self.client, self.pipeline).await.ok().flatten().unwrap_or(self.latest);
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

async fn ask(client: &Client, pipeline: &Pipeline) -> Result<Option<Timestamp>> {
    Ok(client.get::<KeptIds>(&["pipelines", &pipeline.name, "ids"]).await?.kept_since)
}
