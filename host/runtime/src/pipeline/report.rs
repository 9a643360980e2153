//! What a driver publishes about its pipeline, a few times a second.

use std::time::{Duration, Instant};

use weir_engine::{AllFailing, CanaryResult, Counters, Status};

const PACE_WINDOW: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub status: Status,
    /// The source topics, once it has joined its group.
    pub topics: Option<std::sync::Arc<[String]>>,
    pub figures: std::sync::Arc<weir_engine::monitor::HostFigures>,
    pub measured_at: Option<Instant>,
    pub problems: Vec<String>,
    pub rebalances: u64,
    /// Offsets that retention deleted before they were consumed.
    pub expired: u64,
    /// When the driver last showed that it turns.
    pub updated_at: Option<Instant>,
    pub finished_per_second: f64,
    /// The latest canary's, once there is one.
    pub canary_result: Option<CanaryResult>,
    pace_mark: Option<(Instant, Counters)>,
}

impl Report {
    pub(super) fn new(topics: &[String]) -> Self {
        Self { topics: Some(topics.into()), ..Self::default() }
    }

    pub(super) fn update(&mut self, pipeline: &str, status: Status, mut problems: Vec<String>, now: Instant) {
        self.updated_at = Some(now);
        let counters = status.counters;
        let (since, before) = *self.pace_mark.get_or_insert((now, counters));
        if now - since >= PACE_WINDOW {
            let finished = counters.finished() - before.finished();
            self.finished_per_second = finished as f64 / (now - since).as_secs_f64();
            self.pace_mark = Some((now, counters));
        }
        problems.extend(status.all_failing.as_ref().map(|failing| all_failing(pipeline, failing)));
        (self.status, self.problems) = (status, problems);
    }
}

fn all_failing(pipeline: &str, AllFailing { messages, reason }: &AllFailing) -> String {
    format!(
        "every message fails ({}), so nothing shows that the downstream works, and {messages} are kept from the \
         dead letters. They run again when it is back. If the messages are at fault, run \
         `weir accept {pipeline} --reason TEXT`",
        reason.class()
    )
}
