//! What each result of a request means, for the call's record. The SDKs map results in the same way.

use std::{error::Error as _, iter, time::Duration};

use url::Url;

use super::{Error, wit};
use crate::capabilities::{
    answers::{Failure, Meaning},
    reply::{CONNECTION_FAILED, Failed},
};

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        let class = match error {
            Error::Denied(_) => "HTTP request denied",
            Error::Connect(_) => CONNECTION_FAILED,
            Error::Timeout => "HTTP request timed out",
            Error::TooLarge => "HTTP response too large",
            Error::Other(_) => "HTTP request failed",
        };
        Self::new(class, error)
    }
}

impl From<reqwest::Error> for Failed {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() {
            Error::Connect(describe(error)).into()
        } else if error.is_builder() {
            Error::Other(describe(error)).into()
        } else {
            Self::lost_connection(Error::Other(describe(error)))
        }
    }
}

/// `None` for a success. `target` is that of a redirect.
pub(super) fn of_response(response: &wit::Response, target: Option<&Url>) -> Option<Failure> {
    let meaning = match response.status {
        200..=299 => return None,
        301 | 302 | 307 | 308 | 401 | 403 | 429 | 502..=504 => Meaning::Outage,
        303 => Meaning::SeeOther,
        409 => Meaning::Conflict,
        _ => Meaning::Other,
    };
    let class = format!("HTTP {}", response.status);
    let retry_after = response.retry_after_ms.map(|ms| Duration::from_millis(ms.into()));
    let is_temporary = matches!(response.status, 429 | 502..=504);
    let failure = Failure { meaning, is_temporary, retry_after, ..Failure::new(&class, &class, false) };
    Some(match target {
        Some(target) => failure.caused_by(&format!("{class}: redirected to {}", target.path())),
        None => failure,
    })
}

/// The innermost cause, which is the one that says what happened, with the origin that it concerns.
pub(super) fn describe(error: reqwest::Error) -> String {
    let place = error.url().map(|url| format!("{}: ", origin(url))).unwrap_or_default();
    let error = error.without_url();
    let cause = iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
    format!("{place}{cause}")
}

/// All of an address that an error may show: paths and queries often hold tokens.
pub(super) fn origin(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])
}
