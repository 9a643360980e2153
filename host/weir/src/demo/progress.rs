//! The demo's story and live figures, on standard error: one moving line on a terminal, else a line a second.

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use weir_engine::{BreakerState, Status};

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
        let Status { lag, running, waiting, counters, .. } = status;
        let breaker = if status.breaker == BreakerState::Closed { "" } else { "  BREAKER OPEN" };
        let figures = format!(
            "sent {produced}  done {}  dead {}  lag {lag}  running {running}  retrying {waiting}{breaker}",
            counters.done, counters.dead_letters
        );
        if !self.bar.is_hidden() {
            self.bar.set_message(format!("      {figures}"));
        } else if self.printed.elapsed() >= Duration::from_secs(1) {
            self.printed = Instant::now();
            self.say(&format!("  {figures}"));
        }
    }
}
