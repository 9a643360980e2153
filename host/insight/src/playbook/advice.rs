//! What the playbook makes of a group's figures.

use std::fmt;

use serde::{Deserialize, Serialize};
use weir_core::Level;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Advice {
    /// With its cool-downs, so it outlasts the trouble.
    pub level: Level,
    /// What raised the level. `None` at green.
    pub sign: Option<Sign>,
    /// How many hosts the group should have. 0 until the first check.
    pub replicas: usize,
    /// How many it had before the trouble, until it is back there.
    pub usual_replicas: Option<usize>,
    /// From orange on, how many partitions the topics should have in all.
    pub partitions: Option<usize>,
    /// The usual lag at this time of day. `None` with no history.
    pub baseline_lag: Option<u64>,
    /// Lag is three times its baseline or more.
    pub abnormal: bool,
    /// Incoming messages in the next five minutes.
    pub forecast_per_second: Option<f64>,
    /// The group has gained hosts in the last half hour, under pressure.
    pub scaled_out_recently: bool,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: run {} host{}", self.level, self.replicas, if self.replicas == 1 { "" } else { "s" })?;
        self.partitions.map_or(Ok(()), |partitions| write!(f, ", and grow to {partitions} partitions"))
    }
}

/// A reason for a level. The gravest is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    ForecastAboveCapacity,
    AbnormalLag,
    GrowingLag,
    WillMissSla,
    RetentionAtRisk,
    PastSla,
}

impl Sign {
    pub fn level(self) -> Level {
        match self {
            Self::ForecastAboveCapacity | Self::AbnormalLag | Self::GrowingLag => Level::Yellow,
            Self::WillMissSla => Level::Orange,
            Self::RetentionAtRisk | Self::PastSla => Level::Red,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::ForecastAboveCapacity => "the forecast is above the group's capacity",
            Self::AbnormalLag => "lag is abnormal for the time of day",
            Self::GrowingLag => "lag is growing",
            Self::WillMissSla => "on course to miss the SLA",
            Self::RetentionAtRisk => "unfinished messages are near the end of their retention",
            Self::PastSla => "the oldest message is past the SLA",
        }
    }
}
