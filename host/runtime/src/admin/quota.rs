//! How many requests the API takes in a while, so that a script in a loop takes little from the pipelines.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;

use super::error::ApiError;

const REQUESTS: u32 = 2000;
const PERIOD: Duration = Duration::from_secs(10);

/// Apart, so that no flood of reads keeps out a command, and the read-only token cannot blind the operator.
#[derive(Default)]
pub struct Quotas {
    pub read_token: Quota,
    pub reads: Quota,
    pub changes: Quota,
}

/// When the period began, and the requests in it.
#[derive(Default)]
pub struct Quota(Mutex<Option<(Instant, u32)>>);

impl Quota {
    /// A refusal says how long the period still lasts.
    pub fn take(&self, now: Instant) -> Result<(), Duration> {
        let mut period = self.0.lock();
        period.take_if(|(began, _)| now >= *began + PERIOD);
        let (began, requests) = period.get_or_insert((now, 0));
        if *requests == REQUESTS {
            return Err(*began + PERIOD - now);
        }
        *requests += 1;
        Ok(())
    }
}

pub fn refusal() -> ApiError {
    let problem = format!("this token has made {REQUESTS} such requests in {PERIOD:?}; ask less often");
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_quota_says_when_it_is_whole_again() {
        let (quota, start) = (Quota::default(), Instant::now());
        for period in 0..2 {
            let began = start + period * PERIOD;
            assert!((0..REQUESTS).all(|_| quota.take(began).is_ok()));
            assert_eq!(quota.take(began + PERIOD / 5), Err(PERIOD * 4 / 5));
        }
    }
}
