//! What a broker tells about itself. That takes no right.

use std::{collections::HashMap, time::Duration};

use serde::Deserialize;

use super::{
    age_of,
    cluster::Cluster,
    frame::{Fault, Request, code},
};

/// The broker's default.
const USUAL_RETENTION: Duration = Duration::from_hours(72);
/// A broker deletes its oldest files early from 85%.
const NEARLY_FULL: f64 = 0.8;
/// Copies fill the disk too, so they may not follow it all the way down.
const SHORTEST_ON_A_FULL_DISK: Duration = Duration::from_hours(1);

/// Empty where the broker does not tell.
#[derive(Default)]
pub struct Settings(String);

impl Settings {
    pub async fn of(cluster: &Cluster, broker: &str) -> Result<Self, Fault> {
        let answer = cluster.ask(broker, Request::new(code::BROKER_SETTINGS)).await?;
        Ok(Self(String::from_utf8_lossy(&answer.body).into_owned()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).map(str::trim)
    }

    /// What stands between the group and the topic in the name of a pop consumer's retry topic.
    pub fn pop_separator(&self) -> char {
        if self.get("enableRetryTopicV2") == Some("true") { '+' } else { '_' }
    }

    pub fn retention(&self) -> Option<Duration> {
        Some(Duration::from_hours(self.get("fileReservedTime")?.parse::<u32>().ok()?.into()))
    }
}

/// How long a message lasts there: less than the setting says, where the disk is too small for that.
pub async fn lifetime(cluster: &Cluster, broker: &str) -> Duration {
    #[derive(Deserialize)]
    struct Figures {
        table: HashMap<String, String>,
    }
    let retention = Settings::of(cluster, broker).await.unwrap_or_default().retention();
    let figures = cluster.ask(broker, Request::new(code::BROKER_FIGURES)).await;
    let figures = figures.and_then(|answer| answer.json()).map(|Figures { table }| table).unwrap_or_default();
    let figure = |name: &str| figures.get(name)?.parse::<f64>().ok();
    let oldest = figure("earliestMessageTimeStamp").filter(|ms| *ms > 0.0).map(|ms| age_of(ms as i64));
    let is_deleting =
        figure("commitLogMinOffset") > Some(0.0) || figure("commitLogDiskRatio") >= Some(NEARLY_FULL);
    let seen = oldest.filter(|_| is_deleting).map_or(Duration::MAX, |age| age.max(SHORTEST_ON_A_FULL_DISK));
    retention.unwrap_or(USUAL_RETENTION).min(seen)
}
