//! A request that passes a [`Tape`].

use reqwest::{
    StatusCode,
    header::{HeaderMap, HeaderName},
};
use url::Position;
use weir_core::{Effect, EffectKind, Target};

use super::{Caller, Error, Failed, Header, Hop, HttpReply, NO_GRANT, retry_after, wit};
use crate::{Tape, capabilities::tape::Answered};

/// What the grants refuse is refused here too, whoever would answer it.
pub(super) async fn exchange(
    caller: &Caller,
    tape: &Tape,
    request: wit::Request,
    reached: &mut Option<Target>,
) -> Result<HttpReply, Failed> {
    let hop = Hop::first(request.clone())?;
    let (effect, only_reads) = (effect(&hop), hop.only_reads());
    let granted = caller.http.as_ref().ok_or_else(|| Error::Denied(NO_GRANT.into()));
    let granted = granted.and_then(|http| http.route(&hop.url)).map(|(grant, _)| grant);
    let live = async { Answered::Http(caller.exchange(request, reached).await) };
    let answered = tape.pass(effect, live).await;
    let grant = granted?;
    if reached.is_none() {
        caller.answers.reach(*reached.insert(Target::http(grant, !only_reads)));
    }
    match answered {
        Answered::Http(result) => result,
        other => Err(Error::Connect(other.excuse()).into()),
    }
}

fn effect(Hop { method, url, headers, body, .. }: &Hop) -> Effect {
    let header = |(name, value): (&HeaderName, &super::HeaderValue)| {
        (name.to_string(), Some(value.as_bytes().to_vec()))
    };
    let mut headers = Vec::from_iter(headers.iter().map(header));
    headers.sort();
    Effect {
        kind: EffectKind::Request,
        target: format!("{method} {}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]),
        key: url.query().map(Into::into),
        headers,
        body: Some(body.to_vec()),
    }
}

impl HttpReply {
    pub(crate) fn stubbed(status: StatusCode, mut headers: Vec<Header>, body: Vec<u8>) -> Self {
        headers.iter_mut().for_each(|header| header.name.make_ascii_lowercase());
        let parsed = |header: &Header| {
            Some((HeaderName::try_from(&header.name).ok()?, header.value.clone()?.try_into().ok()?))
        };
        let wait = retry_after(&HeaderMap::from_iter(headers.iter().filter_map(parsed)));
        let retry_after_ms = wait.map(|wait| wait.as_millis().try_into().unwrap_or(u32::MAX));
        Self {
            status,
            response: wit::Response { status: status.as_u16(), headers, body, retry_after_ms },
            target: None,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let header_bytes = |header: &Header| header.name.len() + header.value.as_ref().map_or(0, Vec::len);
        self.response.body.len() + self.response.headers.iter().map(header_bytes).sum::<usize>()
    }
}
