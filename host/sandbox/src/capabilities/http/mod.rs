//! The `http` import. Every hop of a request must be covered by a grant, and carries only that grant's
//! credentials. No error shows a credential, a path or a query.

mod grant;
mod wasi;

use std::{
    cmp::Reverse,
    error::Error as _,
    iter,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use reqwest::{
    Method, Response, StatusCode,
    header::{self, HeaderMap, HeaderName, HeaderValue},
};
use url::Url;

pub use self::grant::HttpGrant;
use self::grant::{Route, has_credentials, origin, same_origin};
pub(crate) use self::wasi::WasiHttp;
use crate::{
    LoadError,
    bindings::weir::worker::{
        http::{self as wit, Error},
        types::Header,
    },
    state::State,
};

const NO_GRANT: &str = "the pipeline has no allow.http";
const MAX_REDIRECTS: usize = 5;
const MAX_HEADERS: usize = 100;
/// The URL and headers of a request.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// The most time kept back from a request, for the guest to answer after it timed out.
const ANSWER_TIME: Duration = Duration::from_millis(250);
/// These choose the server or frame the request, so they would get round the allow-list.
const RESERVED_HEADERS: [HeaderName; 6] = [
    header::HOST,
    header::CONTENT_LENGTH,
    header::TRANSFER_ENCODING,
    header::CONNECTION,
    header::UPGRADE,
    header::TE,
];

/// A pipeline's allow-list and connection pools.
pub struct Http {
    /// Longest prefix first.
    routes: Vec<Route>,
    max_response_bytes: usize,
}

struct Hop {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
}

impl Http {
    pub fn covers(&self, url: &Url) -> bool {
        self.routes.iter().any(|route| route.covers(url))
    }

    pub fn new(grants: Vec<HttpGrant>, max_response_bytes: usize) -> Result<Self, LoadError> {
        let mut routes = grants.into_iter().map(Route::new).collect::<Result<Vec<_>, _>>()?;
        routes.sort_by_key(|route| Reverse(route.prefix().len()));
        Ok(Self { routes, max_response_bytes })
    }

    /// Every request of a guest, through `http` or `wasi:http`. `deadline` is its call's.
    async fn request(&self, request: wit::Request, deadline: Instant) -> Result<wit::Response, Error> {
        let left = deadline.saturating_duration_since(Instant::now());
        let asked = request.timeout_ms.map_or(Duration::MAX, |ms| Duration::from_millis(ms.into()));
        let timeout = asked.min(left - ANSWER_TIME.min(left / 10));
        let exchange = self.exchange(Hop::first(request)?);
        tokio::time::timeout(timeout, exchange).await.unwrap_or(Err(Error::Timeout))
    }

    async fn exchange(&self, mut hop: Hop) -> Result<wit::Response, Error> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(&hop).await?;
            if !hop.follow(&response)? {
                return self.read(response).await;
            }
        }
        Err(Error::Other(format!("more than {MAX_REDIRECTS} redirects")))
    }

    async fn send(&self, hop: &Hop) -> Result<Response, Error> {
        if has_credentials(&hop.url) {
            return Err(Error::Denied("a URL may not hold a user or password; use a header".into()));
        }
        let route = self.routes.iter().find(|route| route.covers(&hop.url)).ok_or_else(|| {
            Error::Denied(format!("allow.http does not cover this address on {}", origin(&hop.url)))
        })?;
        let mut headers = hop.headers.clone();
        let span = crate::trace::http::Request::begin(&hop.method, &hop.url, &mut headers);
        let mut request = route.client.request(hop.method.clone(), hop.url.clone());
        request = request.headers(headers).headers(route.headers.clone());
        if hop.body.is_empty() && matches!(hop.method, Method::POST | Method::PUT | Method::PATCH) {
            // Without it, some servers answer 411.
            request = request.header(header::CONTENT_LENGTH, 0);
        }
        let answer = request.body(hop.body.clone()).send().await;
        span.end(&answer);
        answer.map_err(failure)
    }

    async fn read(&self, mut response: Response) -> Result<wit::Response, Error> {
        if response.content_length().is_some_and(|length| length > self.max_response_bytes as u64) {
            return Err(Error::TooLarge);
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            if body.len() + chunk.len() > self.max_response_bytes {
                return Err(Error::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(wit::Response {
            status: response.status().as_u16(),
            headers: response.headers().iter().map(wit_header).collect(),
            body,
            retry_after_ms: retry_after(response.headers())
                .map(|wait| wait.as_millis().try_into().unwrap_or(u32::MAX)),
        })
    }
}

impl Hop {
    fn first(request: wit::Request) -> Result<Self, Error> {
        let length = |header: &Header| header.name.len() + header.value.as_ref().map_or(0, Vec::len);
        let head_bytes =
            request.method.len() + request.url.len() + request.headers.iter().map(length).sum::<usize>();
        if request.headers.len() > MAX_HEADERS || head_bytes > MAX_HEAD_BYTES {
            return Err(Error::Other(format!(
                "a request may have {MAX_HEADERS} headers, and {MAX_HEAD_BYTES} bytes of URL and headers"
            )));
        }
        let url = Url::parse(&request.url).map_err(|error| Error::Other(format!("bad URL: {error}")))?;
        let method = Method::try_from(request.method.to_ascii_uppercase().as_str())
            .map_err(|error| Error::Other(error.to_string()))?;
        // CONNECT opens a tunnel, and TRACE echoes the grant's headers.
        if matches!(method, Method::CONNECT | Method::TRACE) {
            return Err(Error::Denied(format!("the method {method} is not allowed")));
        }
        let mut headers = HeaderMap::new();
        for Header { name, value } in request.headers {
            let name = HeaderName::try_from(name).map_err(|error| Error::Other(error.to_string()))?;
            if RESERVED_HEADERS.contains(&name) {
                return Err(Error::Denied(format!("only the host sets the header {name}")));
            }
            let value = HeaderValue::try_from(value.unwrap_or_default())
                .map_err(|_| Error::Other(format!("the value of the header {name} has a control code")))?;
            headers.append(name, value);
        }
        Ok(Self { method, url, headers, body: request.body.into() })
    }

    /// Becomes the next request, if the response is a redirect.
    fn follow(&mut self, response: &Response) -> Result<bool, Error> {
        let (301..=303 | 307 | 308, Some(location)) =
            (response.status().as_u16(), response.headers().get(header::LOCATION))
        else {
            return Ok(false);
        };
        let next = self.url.join(&String::from_utf8_lossy(location.as_bytes()));
        let next = next.map_err(|error| Error::Other(format!("bad redirect: {error}")))?;
        if !same_origin(&self.url, &next) {
            self.headers.remove(header::AUTHORIZATION);
            self.headers.remove(header::COOKIE);
        }
        // Browsers also do this on 301 and 302, which would report success for a body that never arrived.
        if response.status() == StatusCode::SEE_OTHER && self.method != Method::HEAD {
            self.method = Method::GET;
            self.body = Bytes::new();
            self.headers.remove(header::CONTENT_TYPE);
        }
        self.url = next;
        Ok(true)
    }
}

impl wit::Host for State {
    async fn send(&mut self, request: wit::Request) -> Result<wit::Response, Error> {
        let Some(http) = &self.grants.http else {
            return Err(Error::Denied(NO_GRANT.into()));
        };
        self.allowance.spend().map_err(Error::Other)?;
        let began = Instant::now();
        let answer = http.request(request, self.deadline).await;
        self.downstream += began.elapsed();
        answer
    }
}

fn wit_header((name, value): (&HeaderName, &HeaderValue)) -> Header {
    Header { name: name.as_str().to_owned(), value: Some(value.as_bytes().to_vec()) }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    text.parse().map(Duration::from_secs).ok().or_else(|| httpdate::parse_http_date(text).ok().map(until))
}

fn failure(error: reqwest::Error) -> Error {
    if error.is_connect() { Error::Connect(describe(error)) } else { Error::Other(describe(error)) }
}

/// The innermost cause, which is the one that says what happened, with the origin that it concerns.
fn describe(error: reqwest::Error) -> String {
    let place = error.url().map(|url| format!("{}: ", origin(url))).unwrap_or_default();
    let error = error.without_url();
    let cause = iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
    format!("{place}{cause}")
}
