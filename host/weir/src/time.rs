//! Times and durations, as operators type and read them.

use std::time::Duration;

use jiff::Timestamp;
use weir_config::durations;

pub fn parse(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(durations::parse(text).ok()?).ok();
    text.parse()
        .ok()
        .or_else(ago)
        .ok_or("give a time with its zone, such as 2026-05-01T12:00:00Z, or an age such as 2h")
}

/// Its two largest units, such as `4m 10s`.
pub fn span(ms: u64) -> String {
    let ms = if ms < 1000 { ms } else { ms - ms % 1000 };
    let whole = humantime::format_duration(Duration::from_millis(ms)).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
