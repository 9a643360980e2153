//! HTTP through the host, to the addresses in the pipeline's `allow.http`.

use std::time::Duration;

pub use crate::bindings::http::{Error, Request, Response};
use crate::{
    Header, Outcome,
    message::{failure, millis},
    origin::{self, Origin},
    requests::{Answer, CALL_IS_OVER, Operation, ask},
};

/// How much of a failed response's body goes into the reason.
const EXCERPT_BYTES: usize = 200;

pub fn get(url: impl Into<String>) -> Request {
    Request::new("GET", url)
}

pub fn post(url: impl Into<String>) -> Request {
    Request::new("POST", url)
}

impl Request {
    pub fn new(method: impl Into<String>, url: impl Into<String>) -> Self {
        Self {
            method: method.into(),
            url: url.into(),
            headers: Vec::new(),
            body: Vec::new(),
            timeout_ms: None,
        }
    }

    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push(Header::new(name, value));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Without one, the request may take nearly all that is left of the call's timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: Some(millis(timeout)), ..self }
    }

    /// The plugin gets every redirect, and may follow it itself.
    pub fn manual_redirects(self) -> Self {
        self.header("weir-redirect", "manual")
    }

    /// Any status is a response, and no error.
    pub fn send(&self) -> Result<Response, Error> {
        crate::host::http::send(self)
    }

    /// [`send`](Self::send) for an async handler.
    pub fn send_async(self) -> impl Future<Output = Result<Response, Error>> {
        ask(Operation::HttpSend(self), |answer| match answer {
            Some(Answer::Http(result)) => result,
            _ => Err(Error::Other(CALL_IS_OVER.into())),
        })
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value.as_deref()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after_ms.map(|ms| Duration::from_millis(ms.into()))
    }

    /// The status, and the path of a redirect or the start of the body. A refusal of credentials may quote
    /// them, so its body is left out.
    pub fn summary(&self) -> String {
        if let (300..=399, Some(location)) = (self.status, self.header("location")) {
            return format!(
                "HTTP {}: redirected to {}",
                self.status,
                path(&String::from_utf8_lossy(location))
            );
        }
        let excerpt = String::from_utf8_lossy(&self.body[..self.body.len().min(EXCERPT_BYTES)]);
        match (self.status, excerpt.trim()) {
            (status @ (401 | 403), _) | (status, "") => format!("HTTP {status}"),
            (status, excerpt) => format!("HTTP {status}: {excerpt}"),
        }
    }

    /// See [`outcome_of_status`]. Honours `Retry-After`.
    pub fn outcome(&self) -> Outcome {
        outcome_of_status(self.status, || self.summary()).after(self.retry_after())
    }
}

/// The rest of an address often holds a token.
fn path(location: &str) -> &str {
    let address = location.split(['?', '#']).next().unwrap_or_default();
    match address.split_once("//") {
        Some((scheme, rest)) if !scheme.contains('/') => rest.find('/').map_or("/", |at| &rest[at..]),
        _ => address,
    }
}

/// | Status | Outcome |
/// | --- | --- |
/// | 2xx | done |
/// | 301, 302, 307, 308, 401, 403, 429, 502, 503, 504 | unavailable |
/// | 303, and any other 4xx but 408 and 409 | reject |
/// | The rest | retry |
pub fn outcome_of_status(status: u16, reason: impl FnOnce() -> String) -> Outcome {
    let reason = || origin::noted(reason(), Origin::Status(status));
    match status {
        200..=299 => Outcome::done(),
        301 | 302 | 307 | 308 | 401 | 403 | 429 | 502..=504 => Outcome::Unavailable(failure(reason())),
        303 | 400..=407 | 410..=499 => Outcome::Reject(reason()),
        _ => Outcome::Retry(failure(reason())),
    }
}

impl Error {
    /// A missing grant or connection is no fault of the message, so it is unavailable. The rest is retry,
    /// which the host makes unavailable if the cause was a lost connection.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Denied(cause) => Outcome::Unavailable(failure(format!("HTTP request denied: {cause}"))),
            Self::Connect(cause) => Outcome::Unavailable(failure(format!("cannot connect to {cause}"))),
            Self::Timeout => Outcome::Retry(failure("the HTTP request timed out")),
            Self::TooLarge => Outcome::Retry(failure("the HTTP response is past the pipeline's size limit")),
            Self::Other(cause) => Outcome::Retry(failure(format!("the HTTP request failed: {cause}"))),
        }
    }
}

/// A setting that must be an HTTP or HTTPS address.
#[derive(Clone, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Url(String);

impl Url {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once("://") {
            Some(("http" | "https", rest)) if !rest.is_empty() => Ok(Self(text)),
            _ => Err("a url must start with http:// or https:// and name a host"),
        }
    }
}
