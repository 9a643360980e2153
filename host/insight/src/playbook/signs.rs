//! The thresholds, with no memory: which sign a set of figures shows.

use std::time::Duration;

use weir_core::Level;

use super::{Reading, Rules, Sign};

/// A level that has been reached is kept down to this share of its thresholds.
const HYSTERESIS: f64 = 0.8;
const ABNORMAL_TIMES_BASELINE: f64 = 3.0;
const RETENTION_AT_RISK: f64 = 0.8;
/// A busy pipeline that keeps up has a large lag too, of messages that are younger than this.
const MOMENT: Duration = Duration::from_secs(2);

/// Of one look, or the average of many. Times are in seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Figures {
    pub lag: f64,
    pub age: f64,
    pub growth_per_second: f64,
    pub finished_per_second: f64,
}

impl Figures {
    pub fn of(reading: &Reading, growth_per_second: f64) -> Self {
        Self {
            lag: reading.lag as f64,
            age: reading.oldest_age.as_secs_f64(),
            growth_per_second,
            finished_per_second: reading.finished_per_second,
        }
    }

    pub fn is_backlog(&self, rules: &Rules, sla: Duration) -> bool {
        self.lag >= rules.min_lag as f64 && self.age >= MOMENT.min(sla / 10).as_secs_f64()
    }

    /// The gravest one. `held` is the level so far.
    pub fn sign(&self, rules: &Rules, reading: &Reading, held: Level) -> Option<Sign> {
        let (sla, is_backlog) = (reading.sla.as_secs_f64(), self.is_backlog(rules, reading.sla));
        let outlook = reading.outlook;
        let shows = |sign: &Sign| {
            let share = if sign.level() <= held { HYSTERESIS } else { 1.0 };
            match sign {
                Sign::PastSla => self.age >= share * sla,
                Sign::RetentionAtRisk => (reading.retention)
                    .is_some_and(|retention| self.age >= share * RETENTION_AT_RISK * retention.as_secs_f64()),
                Sign::WillMissSla => {
                    let lag_then = self.lag + self.growth_per_second.max(0.0) * sla;
                    self.age >= share * sla / 2.0
                        || (is_backlog && lag_then >= share * sla * self.finished_per_second)
                }
                Sign::GrowingLag => is_backlog && self.growth_per_second > 0.0,
                Sign::AbnormalLag => is_backlog && self.is_above_baseline(reading, share),
                Sign::ForecastAboveCapacity => (outlook.forecast_per_second.zip(outlook.capacity_per_second))
                    .is_some_and(|(forecast, capacity)| forecast > capacity),
            }
        };
        use Sign::*;
        [PastSla, RetentionAtRisk, WillMissSla, GrowingLag, AbnormalLag, ForecastAboveCapacity]
            .into_iter()
            .find(shows)
    }

    fn is_above_baseline(&self, reading: &Reading, share: f64) -> bool {
        let limit = |baseline| share * ABNORMAL_TIMES_BASELINE * baseline as f64;
        reading.outlook.baseline_lag.is_some_and(|baseline| self.lag >= limit(baseline))
    }
}

pub(super) fn is_abnormal(rules: &Rules, reading: &Reading) -> bool {
    let figures = Figures::of(reading, 0.0);
    figures.is_backlog(rules, reading.sla) && figures.is_above_baseline(reading, 1.0)
}

pub(super) fn level_of(sign: Option<Sign>) -> Level {
    sign.map_or(Level::Green, Sign::level)
}
