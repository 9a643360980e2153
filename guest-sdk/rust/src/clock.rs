//! Sleeping and timeouts. The standard library can sleep only on WASI targets, and less exactly.

use std::{fmt, future::poll_fn, pin::pin, task::Poll, time::Duration};

use crate::{
    Outcome,
    message::failure,
    requests::{Operation, ask},
};

/// Suspends this instance without holding a thread of the host. The call's timeout runs on.
pub fn sleep(duration: Duration) {
    #[cfg(target_family = "wasm")]
    crate::bindings::clock::sleep(nanoseconds(duration));
    #[cfg(not(target_family = "wasm"))]
    crate::testing::sleep(duration);
}

/// [`sleep`] for an async handler. The instance's other calls go on.
pub async fn sleep_async(duration: Duration) {
    // A shared sleep begins again if the call that began it is over.
    while ask(Operation::Sleep(nanoseconds(duration)), |answer| answer.is_none()).await {}
}

/// Drops `future` if it has not ended in time, which abandons its requests. For an async handler.
pub async fn timeout<F: Future>(limit: Duration, future: F) -> Result<F::Output, TimedOut> {
    let (mut future, mut timer) = (pin!(future), pin!(sleep_async(limit)));
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Ok(output)),
        Poll::Pending => timer.as_mut().poll(context).map(|()| Err(TimedOut(limit))),
    })
    .await
}

/// A [`timeout`] has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOut(Duration);

impl TimedOut {
    /// Retry, as for an HTTP request that timed out.
    pub fn outcome(&self) -> Outcome {
        Outcome::Retry(failure(self.to_string()))
    }
}

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed out after {:?}", self.0)
    }
}

impl std::error::Error for TimedOut {}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
