//! The span of one HTTP request. It names the server, but no path or query: either may hold a secret.

use reqwest::{
    Method, Response,
    header::{HeaderMap, HeaderValue},
};
use url::Url;

use super::{Scope, Span, w3c};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub(crate) struct Request(Option<Span>);

impl Request {
    /// Adds the context to `headers`. A guest's own stays only if the host has no span to name.
    pub fn begin(method: &Method, url: &Url, headers: &mut HeaderMap) -> Self {
        let scope = Scope::current();
        let method = METHODS.into_iter().find(|known| *known == method.as_str());
        let mut span = scope.client_span(method.unwrap_or("HTTP"));
        let context = match &mut span {
            Some(span) => {
                span.set("http.request.method", method.unwrap_or("_OTHER"));
                span.set("url.scheme", url.scheme().to_owned());
                span.set("server.address", url.host_str().unwrap_or_default().to_owned());
                span.set("server.port", i64::from(url.port_or_known_default().unwrap_or_default()));
                Some(span.context().clone())
            }
            None => scope.context().filter(|_| !headers.contains_key(w3c::PARENT)),
        };
        if let Some(context) = context {
            headers.remove(w3c::STATE);
            for (name, value) in w3c::headers(&context) {
                if let Ok(value) = HeaderValue::try_from(value) {
                    headers.insert(name, value);
                }
            }
        }
        Self(span)
    }

    pub fn end(self, answer: &reqwest::Result<Response>) {
        let Some(mut span) = self.0 else { return };
        match answer {
            Ok(response) => {
                let status = response.status().as_u16();
                span.set("http.response.status_code", i64::from(status));
                span.end((status >= 400).then(|| status.to_string()));
            }
            Err(error) => span.end(Some(if error.is_connect() { "connect" } else { "_OTHER" })),
        }
    }
}
