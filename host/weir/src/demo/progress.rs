//! The demo's story and live figures, on standard error: one moving line on a terminal, else a line a second.

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use weir_engine::Status;

pub struct Progress {
    bar: ProgressBar,
    started: Instant,
    printed: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, started: Instant::now(), printed: Instant::now() }
    }

    pub fn say(&self, line: &str) {
        let seconds = self.started.elapsed().as_secs();
        // Nobody watching is no reason to stop.
        let _ = self.bar.suspend(|| writeln!(io::stderr(), "{seconds:>3}s  {line}"));
    }

    pub fn show(&mut self, produced: usize, status: &Status) {
        let Status { lag, oldest_age, level, counters, deferred, .. } = status;
        let age = oldest_age.as_secs_f64();
        let figures = format!(
            "sent {produced}  done {}  dead {}  dropped {}  deferred {deferred}  lag {lag}  oldest {age:.1}s  {level}",
            counters.done, counters.dead_letters, counters.dropped
        );
        if !self.bar.is_hidden() {
            self.bar.set_message(format!("      {figures}"));
        } else if self.printed.elapsed() >= Duration::from_secs(1) {
            self.printed = Instant::now();
            self.say(&format!("  {figures}"));
        }
    }
}
