//! Which redirects the host follows. Following a wrong one ends in a 200 for a message that never arrived.

use std::hash::{DefaultHasher, Hash, Hasher};

use reqwest::{Method, StatusCode, header};
use url::Url;

use super::{Error, Failed, Hop, grant::same_origin};
use crate::capabilities::answers::Meaning;

/// Path segments, in lower case and without an extension, that mark a page for signing in.
const SIGN_IN: [&str; 9] =
    ["login", "log-in", "log_in", "logon", "signin", "sign-in", "sign_in", "sso", "authorize"];

/// Where a response redirects to.
pub(super) fn target(from: &Url, status: StatusCode, headers: &header::HeaderMap) -> Option<Url> {
    let location =
        headers.get(header::LOCATION).filter(|_| matches!(status.as_u16(), 301..=303 | 307 | 308))?;
    let mut target = from.join(&String::from_utf8_lossy(location.as_bytes())).ok()?;
    target.set_fragment(None);
    Some(target)
}

impl Hop {
    pub(super) fn only_reads(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }

    pub(super) fn follows(&self, status: StatusCode) -> bool {
        let has_moved = matches!(status, StatusCode::MOVED_PERMANENTLY | StatusCode::PERMANENT_REDIRECT);
        !self.is_manual && (self.only_reads() || has_moved)
    }

    /// Becomes the next request, with the same method and body.
    pub(super) fn follow(&mut self, target: Url) -> Result<(), Failed> {
        if is_sign_in(&target) && !is_sign_in(&self.url) {
            let cause = format!("it was redirected to the sign-in page {}", target.path());
            return Err(Failed::new("HTTP redirect to a sign-in page", Error::Denied(cause)));
        }
        if !same_origin(&self.url, &target) {
            self.headers.remove(header::AUTHORIZATION);
            self.headers.remove(header::COOKIE);
        }
        self.url = target;
        Ok(())
    }
}

/// A redirect that the host left to the guest, whose HTTP library may follow it without being asked.
pub(super) struct Unfollowed {
    status: StatusCode,
    target: Url,
    body: u64,
}

impl Unfollowed {
    pub fn new(hop: &Hop, status: StatusCode, target: Url) -> Self {
        Self { status, target, body: fingerprint(&hop.body) }
    }

    /// Refuses a request that would drop the body on its way to the target, or hand it to a sign-in page.
    pub fn check(&self, next: &Hop, is_granted: bool) -> Result<(), Failed> {
        if next.url[..url::Position::AfterQuery] != *self.target.as_str() {
            return Ok(());
        }
        let meaning = if self.status == StatusCode::SEE_OTHER {
            // Fetching the result is sound. Failing to must not send the first request again.
            (!is_granted || is_sign_in(&self.target)).then_some(Meaning::SeeOther)
        } else {
            let repeats = || is_sign_in(&self.target) && fingerprint(&next.body) == self.body;
            (next.only_reads() || repeats()).then_some(Meaning::Outage)
        };
        let Some(meaning) = meaning else { return Ok(()) };
        let class = format!("HTTP {}", self.status.as_u16());
        let cause = format!("{class}: redirected to {}, which is not followed", self.target.path());
        let mut failed = Failed::new(&class, Error::Denied(cause));
        failed.failure.meaning = meaning;
        Err(failed)
    }
}

fn is_sign_in(url: &Url) -> bool {
    let mut stems = url.path().split('/').filter_map(|segment| segment.split(['.', ';']).next());
    stems.any(|stem| SIGN_IN.iter().any(|name| stem.eq_ignore_ascii_case(name)))
}

fn fingerprint(body: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    body.hash(&mut hasher);
    hasher.finish()
}
