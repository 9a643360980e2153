//! Units for defaults and limits, and the one spelling of a duration that topic names use.

use std::time::Duration;

pub(super) const KIB: usize = 1 << 10;
pub(super) const MIB: usize = 1 << 20;
pub(super) const GIB: usize = 1 << 30;

pub(super) const MILLISECOND: Duration = Duration::from_millis(1);
pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MINUTE: Duration = Duration::from_mins(1);
pub(super) const HOUR: Duration = Duration::from_hours(1);
pub(super) const DAY: Duration = Duration::from_hours(24);

/// Such as `1m30s`. Retry topics are found again by this name, so it must never change.
pub(super) fn duration_name(duration: Duration) -> String {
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
