//! Numbers that come at a steady rate.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

/// Starts with the first number that is asked for, and makes up for lost time.
pub fn paced(per_second: u64, time: Duration) -> impl Iterator<Item = u64> {
    let mut start = None;
    (0..(per_second as f64 * time.as_secs_f64()) as u64).inspect(move |number| {
        let due = *start.get_or_insert_with(Instant::now)
            + Duration::from_secs_f64(*number as f64 / per_second as f64);
        let early = due.saturating_duration_since(Instant::now());
        if !early.is_zero() {
            sleep(early.max(Duration::from_millis(1)));
        }
    })
}
