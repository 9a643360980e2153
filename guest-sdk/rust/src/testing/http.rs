//! A fake `http`. Until a test says how to answer, every request is denied.

use std::{cell::RefCell, time::Duration};

use super::clock::sleep;
use crate::{
    Header,
    http::{Error, Request, Response},
    message::millis,
};

type Server = Box<dyn FnMut(&Request) -> Result<Response, Error>>;
type Latency = Box<dyn FnMut(&Request) -> Duration>;

thread_local! {
    static LATENCY: RefCell<Latency> = RefCell::new(Box::new(|_| Duration::ZERO));
    static SERVER: RefCell<Option<Server>> = RefCell::default();
    static REQUESTS: RefCell<Vec<Request>> = RefCell::default();
}

/// Answers every request from now on.
pub fn on_request(answer: impl FnMut(&Request) -> Result<Response, Error> + 'static) {
    SERVER.set(Some(Box::new(answer)));
}

/// How long each answer takes on the fake clock from now on. Past a request's own timeout, it times out.
pub fn set_latency(latency: impl FnMut(&Request) -> Duration + 'static) {
    LATENCY.set(Box::new(latency));
}

pub fn response(status: u16, body: impl Into<Vec<u8>>) -> Response {
    Response { status, headers: Vec::new(), body: body.into(), retry_after_ms: None }
}

/// All that were sent, oldest first.
pub fn requests() -> Vec<Request> {
    REQUESTS.with_borrow(Vec::clone)
}

/// For tests, on a [`response`].
impl Response {
    pub fn with_header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push(Header::new(name.to_ascii_lowercase(), value));
        self
    }

    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self {
            retry_after_ms: Some(millis(wait)),
            ..self.with_header("retry-after", wait.as_secs().to_string())
        }
    }
}

pub(crate) fn send(request: &Request) -> Result<Response, Error> {
    let (latency, result) = exchange(request);
    sleep(latency);
    result
}

pub(super) fn exchange(request: &Request) -> (Duration, Result<Response, Error>) {
    REQUESTS.with_borrow_mut(|requests| requests.push(request.clone()));
    let result = SERVER.with_borrow_mut(|server| match server {
        Some(answer) => answer(request),
        None => Err(Error::Denied("the test has not called testing::http::on_request".into())),
    });
    let latency = LATENCY.with_borrow_mut(|latency| latency(request));
    match request.timeout_ms.map(|ms| Duration::from_millis(ms.into())) {
        Some(timeout) if timeout < latency => (timeout, Err(Error::Timeout)),
        _ => (latency, result),
    }
}
