//! Whether the host's own loops turn. None of them waits for a downstream, the broker or the store,
//! so an outage of those looks healthy, as it should: a restart would not end it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::control::Pipelines;

/// Far longer than a busy machine keeps a thread waiting.
const WEDGED_AFTER: Duration = Duration::from_secs(15);
const PULSE_INTERVAL: Duration = Duration::from_secs(2);

/// Beats on the task that polls the orders and writes the heartbeat.
#[derive(Default)]
pub struct Pulse(Mutex<Option<Instant>>);

impl Pulse {
    pub async fn keep(&self) {
        loop {
            *self.0.lock() = Some(Instant::now());
            tokio::time::sleep(PULSE_INTERVAL).await;
        }
    }
}

/// What has stopped turning, in words.
pub fn wedged(pipelines: &Pipelines, pulse: &Pulse) -> Vec<String> {
    let drivers = pipelines
        .all()
        .into_iter()
        .map(|it| (format!("the driver of {}", it.name()), it.report().updated_at));
    let control = ("the control plane".to_owned(), *pulse.0.lock());
    let stopped = |(what, turned_at): (String, Option<Instant>)| {
        let silence = turned_at?.elapsed();
        (silence >= WEDGED_AFTER).then(|| format!("{what} has not turned for {} s", silence.as_secs()))
    };
    drivers.chain([control]).filter_map(stopped).collect()
}
