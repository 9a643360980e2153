//! Waiting, always with a deadline. Deadlines are generous: they catch a hang, and measure nothing.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

/// Long enough for anything small on a loaded machine.
pub const DEADLINE: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(DEADLINE, what, holds);
}

#[track_caller]
pub fn eventually_within(deadline: Duration, what: &str, holds: impl FnMut() -> bool) {
    assert!(comes_true(deadline, holds), "waited {deadline:?} in vain until {what}");
}

/// Checks that something stays true for a while.
#[track_caller]
pub fn throughout(span: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    assert!(!comes_true(span, || !holds()), "it did not stay true that {what}");
}

pub(crate) fn comes_true(deadline: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if holds() {
            return true;
        } else if start.elapsed() > deadline {
            return false;
        }
        // Many checks start a process, and would take the cores from what they wait for.
        sleep((3 * asked.elapsed()).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}
