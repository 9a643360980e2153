//! Units for defaults and limits, and the one spelling of a duration that topic names use.

use std::time::Duration;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);
pub const TEN_YEARS: Duration = DAY.saturating_mul(3650);

/// Such as `1m30s`. Retry topics are found again by this name, so it must never change.
pub fn duration_name(duration: Duration) -> String {
    let mut left = duration.as_millis();
    let mut name = String::new();
    for (unit, symbol) in [(DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s"), (MILLISECOND, "ms")] {
        let count = left / unit.as_millis();
        left %= unit.as_millis();
        if count > 0 {
            name += &format!("{count}{symbol}");
        }
    }
    if name.is_empty() { "0s".to_owned() } else { name }
}
