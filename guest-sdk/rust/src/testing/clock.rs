//! A fake clock, which moves only while the plugin waits.

use std::{cell::Cell, time::Duration};

thread_local! {
    static SLEPT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// How long the plugin has waited, in sleeps and for fakes with a latency. Waits at the same time count
/// once, and none takes real time. Values in `kv` expire by this clock.
pub fn slept() -> Duration {
    SLEPT.get()
}

pub(crate) fn sleep(duration: Duration) {
    SLEPT.set(slept().saturating_add(duration));
}
