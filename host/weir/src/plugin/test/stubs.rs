//! A line's `http`: the answers that stand in for the services, and the patterns by which requests are known.

use std::sync::Arc;

use http::StatusCode;
use serde::Deserialize;
use weir_core::{Effect, EffectKind, is_same_json};
use weir_sandbox::{Reply, Tape};

use super::bytes::{Headers, Written};

/// What it leaves out is not checked.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a request such as {\"method\": \"POST\", \"url\": \"/orders\"}")]
pub struct Pattern {
    method: Option<String>,
    /// The whole URL, or from its path on. Without a query, any will do.
    url: Option<String>,
    body: Option<Written>,
    /// Some of them.
    headers: Option<Headers<Written>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an answer such as {\"status\": 200, \"body\": {}}")]
pub struct Stub {
    #[serde(default)]
    when: Pattern,
    status: Option<Status>,
    headers: Option<Headers<Written>>,
    body: Option<Written>,
    error: Option<Failure>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Status(StatusCode);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Failure {
    Timeout,
    Connect,
}

/// What becomes of all that no stub answers.
#[derive(Clone, Copy)]
pub struct Otherwise {
    pub answer: Option<Status>,
    pub real_http: bool,
    pub real_sql: bool,
}

/// What a test would have to reach, and may not.
#[derive(Clone, Copy)]
enum Barred {
    Service,
    Database,
}

impl Barred {
    fn remedy(self) -> &'static str {
        match self {
            Self::Service => {
                "a test reaches no service; give the line `http` with an answer, or add --answer 200 or --real-services"
            }
            Self::Database => "a test reaches no database; add --real-services",
        }
    }

    fn reply(self) -> Reply {
        Reply::unreachable(match self {
            Self::Service => "the service, which has no stub in this test",
            Self::Database => "the database, which this test may not use",
        })
    }
}

impl TryFrom<u16> for Status {
    type Error = String;

    fn try_from(code: u16) -> Result<Self, String> {
        let status = StatusCode::from_u16(code).ok().filter(|_| (200..600).contains(&code));
        status.map(Self).ok_or_else(|| format!("{code} is no status from 200 to 599"))
    }
}

impl TryFrom<serde_json::Value> for Status {
    type Error = String;

    fn try_from(written: serde_json::Value) -> Result<Self, String> {
        let code = written.as_u64().and_then(|code| u16::try_from(code).ok());
        code.ok_or_else(|| format!("{written} is no status; write a number from 200 to 599, without quotes"))?
            .try_into()
    }
}

impl Pattern {
    /// How the request differs, if it does.
    pub fn miss(&self, request: &Effect) -> Option<String> {
        let (method, url) = request.target.split_once(' ').unwrap_or_default();
        let has_url = |wanted: &String| {
            let (wanted, query) =
                wanted.split_once('?').map_or((&**wanted, None), |(url, query)| (url, Some(query)));
            let path = url.match_indices('/').nth(2).map_or("", |(start, _)| &url[start..]);
            let is_same =
                wanted == path || wanted == url || (path == "/" && url.strip_suffix('/') == Some(wanted));
            is_same && query.is_none_or(|query| request.key.as_deref() == Some(query.as_bytes()))
        };
        let has_header = |wanted: &&weir_core::Header| {
            let is_it = |(name, value): &(String, Option<Vec<u8>>)| {
                name.as_bytes().eq_ignore_ascii_case(&wanted.name)
                    && value.as_deref() == wanted.value.as_deref()
            };
            request.headers.iter().any(is_it)
        };
        let body = request.body.as_deref().unwrap_or_default();
        let lacking = self.headers.iter().flat_map(|headers| &headers.0).find(|header| !has_header(header));
        let misses = [
            self.method
                .as_ref()
                .filter(|it| !it.eq_ignore_ascii_case(method))
                .map(|it| format!("the method {it:?}")),
            self.url.as_ref().filter(|it| !has_url(it)).map(|it| format!("the URL {it:?}")),
            self.body.as_ref().filter(|it| !is_same_json(&it.0, body)).map(|_| "another body".to_owned()),
            lacking.map(|header| format!("another header {}", String::from_utf8_lossy(&header.name))),
        ];
        misses.into_iter().flatten().next()
    }
}

impl Stub {
    pub fn check(&self) -> Result<(), &'static str> {
        let has_response = self.status.is_some() || self.headers.is_some() || self.body.is_some();
        if has_response && self.error.is_some() {
            Err("an answer has both `error` and a response; remove one")
        } else {
            Ok(())
        }
    }

    fn reply(&self) -> Reply {
        let header = |it: &weir_core::Header| {
            (String::from_utf8_lossy(&it.name).into_owned(), it.value.as_deref().unwrap_or_default().to_vec())
        };
        match self.error {
            Some(Failure::Timeout) => Reply::timeout(),
            Some(Failure::Connect) => Reply::unreachable("the stub refuses the connection"),
            None => Reply::response(
                self.status.map_or(StatusCode::OK, |status| status.0),
                self.headers.iter().flat_map(|headers| &headers.0).map(header).collect(),
                self.body.iter().flat_map(|body| &body.0).copied().collect(),
            ),
        }
    }
}

impl Otherwise {
    /// Stubs that fit answer in their order, and the last of them goes on answering.
    pub fn tape(self, stubs: Vec<Arc<Stub>>) -> Arc<Tape> {
        let mut is_used = vec![false; stubs.len()];
        Tape::new(move |effect| {
            let fitting = Vec::from_iter((0..stubs.len()).filter(|index| fits(&stubs[*index], effect)));
            match fitting.iter().find(|index| !is_used[**index]).or(fitting.last()) {
                Some(&index) => {
                    is_used[index] = true;
                    Some(stubs[index].reply())
                }
                None if let Some(barred) = self.barred(effect) => Some(barred.reply()),
                None if effect.kind == EffectKind::Request => {
                    self.answer.map(|status| Reply::response(status.0, Vec::new(), Vec::new()))
                }
                None => None,
            }
        })
    }

    /// Why the test could not answer this, if so.
    pub fn refusal(self, stubs: &[Arc<Stub>], effect: &Effect) -> Option<String> {
        let barred = self.barred(effect).filter(|_| !stubs.iter().any(|stub| fits(stub, effect)))?;
        let why = match (barred, stubs.iter().find_map(|stub| stub.when.miss(effect))) {
            (Barred::Service, Some(wanted)) => &format!("the line's `when` asks for {wanted}"),
            _ => barred.remedy(),
        };
        Some(format!("an answer to {effect}, but {why}"))
    }

    fn barred(self, effect: &Effect) -> Option<Barred> {
        match effect.kind {
            EffectKind::Request if !self.real_http && self.answer.is_none() => Some(Barred::Service),
            EffectKind::Statement if !self.real_sql => Some(Barred::Database),
            _ => None,
        }
    }
}

fn fits(stub: &Stub, effect: &Effect) -> bool {
    effect.kind == EffectKind::Request && stub.when.miss(effect).is_none()
}
