//! Tasks that report to the driver.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::{sync::mpsc, task::JoinHandle};

use super::Event;

/// The engine waits for each task's result, so one that panics reports too.
pub fn spawn_reporting(
    events: &mpsc::UnboundedSender<Event>,
    task: impl Future<Output = Event> + Send + 'static,
    on_panic: Event,
) -> JoinHandle<()> {
    let events = events.clone();
    tokio::spawn(
        async move { drop(events.send(AssertUnwindSafe(task).catch_unwind().await.unwrap_or(on_panic))) },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_still_reports() {
        let (events, mut inbox) = mpsc::unbounded_channel();
        spawn_reporting(&events, async { panic!("a bug") }, Event::Evaluated(None)).await.unwrap();
        assert!(matches!(inbox.try_recv(), Ok(Event::Evaluated(None))));
    }
}
