//! Durations from text, and into the milliseconds of the API.

use std::{panic::catch_unwind, time::Duration};

use humantime::DurationError;

/// Case does not count, so `5M` is five minutes and not five months.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    // humantime 2.4 panics where nanoseconds carry into the largest number of seconds.
    catch_unwind(|| humantime::parse_duration(&text.to_lowercase()))
        .unwrap_or(Err(DurationError::NumberOverflow))
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_capital_m_is_minutes() {
        assert_eq!(super::parse("5M").unwrap().as_secs(), 300);
    }

    #[test]
    fn a_duration_just_past_the_largest_is_refused() {
        assert!(super::parse("18446744073709551615s1000000000ns").is_err());
    }
}
