//! What came of an HTTP request.

use reqwest::StatusCode;
use url::Url;

use super::answers::{Failure, Meaning};
use crate::bindings::weir::worker::http::{self as wit, Error};

#[derive(Clone)]
pub(crate) struct HttpReply {
    pub status: StatusCode,
    pub response: wit::Response,
    /// Of a redirect.
    pub target: Option<Url>,
}

/// A request that got no response.
#[derive(Clone)]
pub(crate) struct Failed {
    /// For the guest.
    pub error: Error,
    pub failure: Box<Failure>,
}

impl Failed {
    pub fn new(class: &str, error: Error) -> Self {
        let failure = match &error {
            Error::Denied(cause) | Error::Connect(cause) => Failure::new(class, cause, true),
            Error::Other(cause) => Failure::new(class, cause, false),
            Error::Timeout => Failure::new(class, "the HTTP request timed out", false),
            Error::TooLarge => {
                Failure::new(class, "the HTTP response is past the pipeline's size limit", false)
            }
        };
        let failure = failure.temporary_if(matches!(error, Error::Connect(_) | Error::Timeout));
        Self { error, failure: Box::new(failure) }
    }

    /// A connection that was lost. The request may have arrived, so the guest is not told `connect`.
    pub fn lost_connection(error: Error) -> Self {
        let mut failed = Self::new(CONNECTION_FAILED, error);
        failed.failure.meaning = Meaning::Outage;
        failed.failure.is_temporary = true;
        failed
    }
}

pub(super) const CONNECTION_FAILED: &str = "connection failed";
