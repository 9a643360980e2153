//! Plugins' HTTP requests. Every hop of a request must be covered by a grant, and carries only that grant's
//! credentials. No error shows a credential or a query, and none a path but that of a redirect.

mod connections;
mod failure;
mod grant;
mod oauth2;
mod redirect;
mod taped;
mod wasi;

use std::{
    cmp::Reverse,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use reqwest::{
    Client, Method, Response, StatusCode,
    header::{self, HeaderMap, HeaderName, HeaderValue},
};
use tokio::time::timeout_at;
use url::Url;
use weir_core::Target;

pub(crate) use self::wasi::WasiHttp;
use self::{
    failure::origin,
    grant::{Route, has_credentials},
    oauth2::{Token, Tokens},
    redirect::Unfollowed,
};
pub use self::{grant::HttpGrant, oauth2::OAuth2};
use super::{
    allowance::Allowance,
    answers::Answers,
    flights::Flights,
    reply::{Failed, HttpReply},
};
use crate::{
    LoadError, Tape,
    bindings::weir::worker::{
        http::{self as wit, Error},
        types::Header,
    },
    gauge::Gauge,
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
/// With the value `manual`, the guest gets every redirect. It is not sent on.
const REDIRECT_HEADER: &str = "weir-redirect";

/// A pipeline's allow-list and connection pools.
pub struct Http {
    /// Longest prefix first.
    routes: RwLock<Vec<Arc<Route>>>,
    max_response_bytes: usize,
}

struct Hop {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
    is_manual: bool,
}

/// What the requests of one call share, through `http` and `wasi:http`.
pub(crate) struct Caller {
    http: Option<Arc<Http>>,
    pub deadline: Instant,
    pub allowance: Allowance,
    pub answers: Answers,
    pub flights: Flights,
    pub gauge: Gauge,
    pub tape: Option<Arc<Tape>>,
    /// The call's last.
    unfollowed: Mutex<Option<Box<Unfollowed>>>,
}

impl Caller {
    pub fn new(
        http: Option<Arc<Http>>,
        tape: Option<Arc<Tape>>,
        gauge: Gauge,
        messages: usize,
        deadline: Instant,
    ) -> Self {
        Self {
            http,
            deadline,
            allowance: Allowance::new(messages),
            answers: Answers::default(),
            flights: Flights::new(messages),
            gauge,
            tape,
            unfollowed: Mutex::default(),
        }
    }

    /// Takes one request from the allowance. Without a grant the answer is `denied`, however often it is asked.
    pub fn spend(&self) -> Result<(), Error> {
        if self.http.is_some() { self.allowance.spend().map_err(Error::Other) } else { Ok(()) }
    }

    /// Every request of a guest.
    pub async fn request(&self, request: wit::Request) -> Result<wit::Response, Failed> {
        let _turn = self.flights.request_turn().await.map_err(Error::Other)?;
        let _flight = self.http.is_some().then(|| self.flights.begin());
        let mut reached = None;
        let result = match &self.tape {
            Some(tape) => Box::pin(taped::exchange(self, tape, request, &mut reached)).await,
            None => self.exchange(request, &mut reached).await,
        };
        let failure = match &result {
            Ok(reply) => failure::of_response(&reply.response, reply.target.as_ref()),
            Err(failed) => Some((*failed.failure).clone()),
        };
        self.answers.note(reached, failure);
        result.map(|reply| reply.response)
    }

    async fn exchange(
        &self,
        request: wit::Request,
        reached: &mut Option<Target>,
    ) -> Result<HttpReply, Failed> {
        let http = self.http.as_ref().ok_or_else(|| Error::Denied(NO_GRANT.into()))?;
        let now = Instant::now();
        let left = self.deadline.saturating_duration_since(now);
        let asked = request.timeout_ms.map_or(Duration::MAX, |ms| Duration::from_millis(ms.into()));
        let deadline = now + asked.min(left - ANSWER_TIME.min(left / 10));
        let mut hop = Hop::first(request)?;
        if let Some(unfollowed) = &*self.unfollowed.lock() {
            unfollowed.check(&hop, http.covers(&hop.url))?;
        }
        for _ in 0..=MAX_REDIRECTS {
            let (grant, route) = http.route(&hop.url)?;
            if reached.is_none() {
                self.answers.reach(*reached.insert(Target::http(grant, !hop.only_reads())));
            }
            let reply = match &route.tokens {
                // Boxed, so that the futures of other requests stay small.
                Some(tokens) => {
                    Box::pin(http.send_with_token(&route, tokens, &hop, deadline, &self.gauge)).await
                }
                None => http.send(&route, &hop, None, deadline, &self.gauge).await,
            }?;
            let Some(target) = reply.target.clone() else { return Ok(reply) };
            if !hop.follows(reply.status) {
                let unfollowed =
                    (!hop.is_manual).then(|| Box::new(Unfollowed::new(&hop, reply.status, target)));
                *self.unfollowed.lock() = unfollowed;
                return Ok(reply);
            }
            hop.follow(target)?;
        }
        Err(Error::Other(format!("more than {MAX_REDIRECTS} redirects")).into())
    }
}

impl Http {
    pub fn covers(&self, url: &Url) -> bool {
        self.routes.read().iter().any(|route| route.covers(url))
    }

    pub fn new(grants: Vec<HttpGrant>, max_response_bytes: usize) -> Result<Self, LoadError> {
        let http = Self { routes: RwLock::default(), max_response_bytes };
        http.renew(grants).map(|()| http)
    }

    /// Requests from now on go by these grants. One that has not changed keeps its connections and its token.
    pub fn renew(&self, grants: Vec<HttpGrant>) -> Result<(), LoadError> {
        let old = self.routes.read().clone();
        let route = |grant| match old.iter().find(|route| route.grant == grant) {
            Some(route) => Ok(route.clone()),
            None => Route::new(grant).map(Arc::new),
        };
        let mut routes = grants.into_iter().map(route).collect::<Result<Vec<_>, _>>()?;
        routes.sort_by_key(|route| Reverse(route.prefix().len()));
        *self.routes.write() = routes;
        Ok(())
    }

    fn route(&self, url: &Url) -> Result<(usize, Arc<Route>), Error> {
        if has_credentials(url) {
            return Err(Error::Denied("a URL may not hold a user or password; use a header".into()));
        }
        let uncovered =
            || Error::Denied(format!("allow.http does not cover this address on {}", origin(url)));
        let routes = self.routes.read();
        let grant = routes.iter().position(|route| route.covers(url)).ok_or_else(uncovered)?;
        Ok((grant, routes[grant].clone()))
    }

    /// After a 401 the hop is sent once more, with a new token.
    async fn send_with_token(
        &self,
        route: &Route,
        tokens: &Arc<Tokens>,
        hop: &Hop,
        deadline: Instant,
        gauge: &Gauge,
    ) -> Result<HttpReply, Failed> {
        let mut is_first = true;
        loop {
            let token = tokens.current(deadline).await?;
            let mut reply = self.send(route, hop, Some(&token), deadline, gauge).await?;
            if !(tokens.note_answer(&token, reply.status) && std::mem::take(&mut is_first)) {
                token.hide_in(&mut reply.response);
                return Ok(reply);
            }
        }
    }

    /// One hop. If its connection breaks or stays silent, no later request gets one that is kept now.
    async fn send(
        &self,
        route: &Route,
        hop: &Hop,
        token: Option<&Token>,
        deadline: Instant,
        gauge: &Gauge,
    ) -> Result<HttpReply, Failed> {
        let pool = timeout_at(deadline.into(), route.connections.pool()).await;
        let pool = pool.map_err(|_| Error::Timeout)?.map_err(Error::Connect)?;
        let began = Instant::now();
        let exchange = async {
            let response = Self::start(&pool.client, route, hop, token).await?;
            pool.note_answer();
            // The proxy's own answer, which says nothing of the message.
            if let (StatusCode::PROXY_AUTHENTICATION_REQUIRED, Some(proxy)) =
                (response.status(), &route.grant.proxy)
            {
                return Err(
                    Error::Connect(format!("{}: the proxy wants other credentials", origin(proxy))).into()
                );
            }
            self.read(hop, response, gauge).await
        };
        let result = timeout_at(deadline.into(), exchange).await.unwrap_or_else(|_| {
            // A connection that was cut with no word to either end shows only as silence.
            Err(if pool.was_idle_at(began) {
                Failed::lost_connection(Error::Timeout)
            } else {
                Error::Timeout.into()
            })
        });
        if matches!(result, Err(Failed { error: Error::Timeout | Error::Other(_), .. })) {
            route.connections.clear(&pool);
        }
        result
    }

    async fn start(
        client: &Client,
        route: &Route,
        hop: &Hop,
        token: Option<&Token>,
    ) -> reqwest::Result<Response> {
        let mut headers = hop.headers.clone();
        if let Some(token) = token {
            headers.insert(header::AUTHORIZATION, token.header.clone());
        }
        let span = crate::trace::http::Request::begin(&hop.method, &hop.url, &mut headers);
        let mut request = client.request(hop.method.clone(), hop.url.clone());
        request = request.headers(headers).headers(route.headers.clone());
        if hop.body.is_empty() && matches!(hop.method, Method::POST | Method::PUT | Method::PATCH) {
            // Without it, some servers answer 411.
            request = request.header(header::CONTENT_LENGTH, 0);
        }
        let answer = request.body(hop.body.clone()).send().await;
        span.end(&answer);
        answer
    }

    async fn read(&self, hop: &Hop, mut response: Response, gauge: &Gauge) -> Result<HttpReply, Failed> {
        let status = response.status();
        let target = redirect::target(&hop.url, status, response.headers());
        let (mut body, mut charge) = (Vec::new(), gauge.hold(0));
        let mut is_too_large =
            response.content_length().is_some_and(|length| length > self.max_response_bytes as u64);
        while !is_too_large && let Some(chunk) = response.chunk().await? {
            is_too_large = body.len() + chunk.len() > self.max_response_bytes;
            if !is_too_large {
                charge.add(chunk.len());
                body.extend_from_slice(&chunk);
            }
        }
        if is_too_large {
            if status.is_success() {
                return Err(Error::TooLarge.into());
            }
            // A proxy's long error page must not hide its status.
            body = Vec::new();
            response.headers_mut().remove(header::CONTENT_LENGTH);
            response.headers_mut().remove(header::CONTENT_ENCODING);
        }
        let response = wit::Response {
            status: status.as_u16(),
            headers: response.headers().iter().map(wit_header).collect(),
            body,
            retry_after_ms: retry_after(response.headers())
                .map(|wait| wait.as_millis().try_into().unwrap_or(u32::MAX)),
        };
        Ok(HttpReply { status, response, target })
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
        let is_manual = headers.remove(REDIRECT_HEADER).is_some_and(|mode| mode == "manual");
        Ok(Self { method, url, headers, body: request.body.into(), is_manual })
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
