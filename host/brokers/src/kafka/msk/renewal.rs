//! Which credentials sign the next token, and when they are loaded again.

use std::time::{Duration, SystemTime};

use super::{credentials::Identity, token::sign};
use crate::{BrokerError, kafka::bearer::Step};

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// A third of a token's life.
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// Keys in a file name no expiry, and yet another program may replace them.
const PAUSE_WITHOUT_EXPIRY: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Renewal {
    identity: Option<Identity>,
    backoff: Duration,
}

impl Renewal {
    /// The last credentials go on signing, even past their time: AWS honours some of those while
    /// their source is down, and this machine's clock may be wrong.
    pub fn advance(&mut self, loaded: Result<Identity, BrokerError>, now: SystemTime) -> Step {
        let pause = loaded.and_then(|identity| pause_for(self.identity.insert(identity), now));
        let (token, pause) = match self.identity.as_ref().map(|identity| sign(identity, now)).transpose() {
            Ok(token) => (token, pause),
            Err(failure) => (None, Err(failure)),
        };
        self.backoff = match pause {
            Ok(_) => Duration::ZERO,
            Err(_) => (2 * self.backoff).clamp(MIN_PAUSE, MAX_BACKOFF),
        };
        Step { token, pause: *pause.as_ref().unwrap_or(&self.backoff), failure: pause.err() }
    }
}

/// A session ends with its credentials, and librdkafka logs in again after nine tenths of it.
/// By then the source has been asked several times.
fn pause_for(identity: &Identity, now: SystemTime) -> Result<Duration, BrokerError> {
    let Some(expiry) = identity.credentials.expiry() else { return Ok(PAUSE_WITHOUT_EXPIRY) };
    match expiry.duration_since(now) {
        Ok(left) => Ok((left / 3).clamp(MIN_PAUSE, MAX_PAUSE)),
        Err(past) => Err(BrokerError::Unavailable(format!(
            "the AWS credentials from {} expired {} s ago; renew them, or correct this machine's clock",
            identity.source,
            past.duration().as_secs()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use aws_credential_types::Credentials;

    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
    }

    fn until(expiry: Option<u64>) -> Result<Identity, BrokerError> {
        let credentials = Credentials::new("id", "secret", None, expiry.map(at), "test");
        Ok(Identity { credentials, region: "eu-west-1".into(), source: "a test".into() })
    }

    #[test]
    fn renewal_comes_well_before_the_token_or_the_credentials_expire() {
        for (expiry, pause) in [(None, 60), (Some(21_600), 300), (Some(90), 30), (Some(1), 1)] {
            let step = Renewal::default().advance(until(expiry), at(0));
            assert_eq!((step.pause.as_secs(), step.failure.is_none()), (pause, true), "{expiry:?}");
        }
    }

    #[test]
    fn the_last_credentials_sign_new_tokens_while_their_source_is_down() {
        let down = || Err(BrokerError::Unavailable("down".into()));
        let mut renewal = Renewal::default();
        assert!(renewal.advance(down(), at(0)).token.is_none());
        renewal.advance(until(Some(3600)), at(1));
        for (now, pause) in (1000..).zip([1, 2, 4, 8, 10, 10]) {
            let step = renewal.advance(down(), at(now));
            assert_eq!((step.token.unwrap().expires, step.pause.as_secs()), (at(now + 900), pause));
            assert_eq!(step.failure.unwrap().to_string(), "down");
        }
    }

    #[test]
    fn expired_credentials_are_tried_and_named() {
        let step = Renewal::default().advance(until(Some(0)), at(7));
        assert!(step.token.is_some());
        assert!(step.failure.unwrap().to_string().contains("from a test expired 7 s ago"));
    }
}
