//! A fake `http`. Until a test says how to answer, every request is denied.

use std::{cell::RefCell, time::Duration};

use crate::{
    Header,
    http::{Error, Request, Response},
    message::millis,
};

type Server = Box<dyn FnMut(&Request) -> Result<Response, Error>>;

thread_local! {
    static SERVER: RefCell<Option<Server>> = RefCell::default();
    static REQUESTS: RefCell<Vec<Request>> = RefCell::default();
}

/// Answers every request from now on.
pub fn on_request(answer: impl FnMut(&Request) -> Result<Response, Error> + 'static) {
    SERVER.set(Some(Box::new(answer)));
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
    REQUESTS.with_borrow_mut(|requests| requests.push(request.clone()));
    SERVER.with_borrow_mut(|server| match server {
        Some(answer) => answer(request),
        None => Err(Error::Denied("the test has not called testing::http::on_request".into())),
    })
}
