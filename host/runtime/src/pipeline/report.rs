//! What a driver publishes about its pipeline, a few times a second.

use std::time::{Duration, Instant};

use weir_engine::{AllFailing, CanaryResult, Counters, Status};

const PACE_WINDOW: Duration = Duration::from_secs(2);
const FEWEST_DEAD_LETTERS: u64 = 10;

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
    /// The latest messages to finish were mostly dead letters.
    is_rejecting: bool,
    /// The priority rule could read less than half of the latest messages.
    is_blind: bool,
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
            let (finished, dead) =
                (counters.finished() - before.finished(), counters.dead_letters - before.dead_letters);
            self.finished_per_second = finished as f64 / (now - since).as_secs_f64();
            let wanted = finished - (counters.filtered - before.filtered);
            if wanted > 0 {
                self.is_rejecting = dead * 2 > wanted && (self.is_rejecting || dead >= FEWEST_DEAD_LETTERS);
            }
            let (fetched, unreadable) =
                (counters.fetched - before.fetched, counters.unreadable - before.unreadable);
            if fetched > 0 {
                self.is_blind = unreadable * 2 > fetched;
            }
            self.pace_mark = Some((now, counters));
        }
        problems.extend(
            self.is_rejecting
                .then(|| "most of the latest messages became dead letters; see `weir dlq list`".to_owned()),
        );
        problems.extend(self.is_blind.then(|| {
            "the priority rule cannot read most of the latest messages, so they count as critical".to_owned()
        }));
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
