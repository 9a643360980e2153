//! What a driver publishes about its pipeline, a few times a second.

use std::time::{Duration, Instant};

use weir_engine::{Status, TrialResult};

const PACE_WINDOW: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub status: Status,
    pub figures: std::sync::Arc<weir_engine::monitor::HostFigures>,
    pub measured_at: Option<Instant>,
    pub problems: Vec<String>,
    pub rebalances: u64,
    pub finished_per_second: f64,
    /// The latest canary's, once there is one.
    pub trial: Option<TrialResult>,
    pace_mark: Option<(Instant, u64)>,
}

impl Report {
    pub(super) fn update(&mut self, status: Status, problems: Vec<String>, now: Instant) {
        let finished = status.counters.finished();
        let (since, before) = *self.pace_mark.get_or_insert((now, finished));
        if now - since >= PACE_WINDOW {
            self.finished_per_second = (finished - before) as f64 / (now - since).as_secs_f64();
            self.pace_mark = Some((now, finished));
        }
        (self.status, self.problems) = (status, problems);
    }
}
