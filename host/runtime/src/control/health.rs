//! Whether the host's own loops turn. None of them waits for a downstream, the broker or the store,
//! so an outage of those looks healthy, as it should: a restart would not end it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Control;

/// Far longer than a busy machine keeps a thread waiting.
const WEDGED_AFTER: Duration = Duration::from_secs(15);
const PULSE_INTERVAL: Duration = Duration::from_secs(2);

/// Beats on the task that polls the levers and writes the heartbeat.
#[derive(Default)]
pub(super) struct Pulse(Mutex<Option<Instant>>);

impl Pulse {
    pub async fn keep(&self) {
        loop {
            *self.0.lock() = Some(Instant::now());
            tokio::time::sleep(PULSE_INTERVAL).await;
        }
    }
}

impl Control {
    /// What has stopped turning, in words.
    pub fn wedged(&self) -> Vec<String> {
        let drivers = self.followers().into_iter().map(|follower| {
            (format!("the driver of {}", follower.config.name), follower.pipeline.report().updated_at)
        });
        let upkeep = ("the control plane".to_owned(), *self.pulse.0.lock());
        let stopped = |(what, turned_at): (String, Option<Instant>)| {
            let silence = turned_at?.elapsed();
            (silence >= WEDGED_AFTER).then(|| format!("{what} has not turned for {} s", silence.as_secs()))
        };
        drivers.chain([upkeep]).filter_map(stopped).collect()
    }
}
