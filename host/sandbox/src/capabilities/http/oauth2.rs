//! A grant's bearer token, by OAuth 2's client credentials flow (RFC 6749, 4.4). No error quotes a secret.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use reqwest::{
    Client, StatusCode,
    header::{ACCEPT, HeaderValue},
};
use serde_json::Value;
use tokio::{sync::watch, time::timeout_at};
use url::{Url, form_urlencoded};

use super::{
    Error, Failed,
    failure::{describe, origin},
    wit,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 64 << 10;
/// A token is renewed once this share of its life is over, while requests go on using it.
const RENEWAL_SHARE: f64 = 0.75;
/// And no longer used after this share, since a request takes time to arrive.
const USABLE_SHARE: f64 = 0.95;
/// For a server that does not say.
const USUAL_LIFE: Duration = Duration::from_secs(3600);
const LONGEST_LIFE: Duration = Duration::from_hours(24);
/// After a failure, and after a new token was refused like the one before, none is asked for this soon.
const PAUSE: Duration = Duration::from_secs(2);
/// The codes of RFC 6749. Other words of the server might quote a secret.
const ERRORS: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// Not `Debug`: it holds secrets.
#[derive(Clone, PartialEq)]
pub struct OAuth2 {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: String,
    pub scopes: Vec<String>,
    /// Further members of the request, such as `audience`.
    pub parameters: Vec<(String, String)>,
    /// The credentials go in the form, and not in an `Authorization` header.
    pub credentials_in_body: bool,
    /// Trusted for `token_url`, in place of the system's roots and the grant's own.
    pub ca_pem: Option<Vec<u8>>,
}

pub(super) struct Token {
    pub header: HeaderValue,
    fetched: Instant,
    life: Duration,
    /// It replaced one that was refused, and has not been accepted yet.
    is_in_doubt: AtomicBool,
}

pub(super) struct Tokens {
    settings: OAuth2,
    client: Client,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    was_refused: bool,
    failure: Option<(Instant, String)>,
    /// Its sender goes when the fetch ends.
    fetching: Option<watch::Receiver<()>>,
}

impl Tokens {
    pub fn new(settings: OAuth2, client: Client) -> Arc<Self> {
        Arc::new(Self { settings, client, state: Mutex::default() })
    }

    pub async fn current(self: &Arc<Self>, deadline: Instant) -> Result<Arc<Token>, Failed> {
        let fetching = {
            let mut state = self.state.lock();
            let is_due = state.token.as_ref().is_none_or(|token| token.has_lived(RENEWAL_SHARE));
            let is_resting = state.failure.as_ref().is_some_and(|(at, _)| at.elapsed() < PAUSE);
            if is_due && !is_resting && state.fetching.is_none() {
                state.fetching = Some(self.start_fetch());
            }
            if let Some(token) = state.token.as_ref().filter(|token| !token.has_lived(USABLE_SHARE)) {
                return Ok(token.clone());
            }
            state.fetching.clone()
        };
        let has_ended = match fetching {
            Some(mut fetching) => timeout_at(deadline.into(), fetching.changed()).await.is_ok(),
            None => true,
        };
        let state = self.state.lock();
        let cause = match (&state.failure, &state.token) {
            (None, Some(token)) if has_ended => return Ok(token.clone()),
            (Some((_, cause)), _) => cause.clone(),
            _ => format!("{}: no token came in time", origin(&self.settings.token_url)),
        };
        Err(Failed::new("no OAuth2 token", Error::Connect(cause)))
    }

    /// Says whether another token is worth a try.
    pub fn note_answer(&self, token: &Arc<Token>, status: StatusCode) -> bool {
        if status != StatusCode::UNAUTHORIZED {
            token.is_in_doubt.store(false, Ordering::Relaxed);
            return false;
        }
        if token.is_in_doubt.load(Ordering::Relaxed) && token.fetched.elapsed() < PAUSE {
            return false;
        }
        let mut state = self.state.lock();
        state.was_refused |= state.token.take_if(|current| Arc::ptr_eq(current, token)).is_some();
        true
    }

    /// In a task of its own, so that it outlives the call that needed it first.
    fn start_fetch(self: &Arc<Self>) -> watch::Receiver<()> {
        let ((ending, ended), tokens) = (watch::channel(()), self.clone());
        tokio::spawn(async move {
            let fetched = tokens.fetch().await;
            let mut state = tokens.state.lock();
            state.failure = match fetched {
                Ok(token) => {
                    token.is_in_doubt.store(std::mem::take(&mut state.was_refused), Ordering::Relaxed);
                    state.token = Some(Arc::new(token));
                    None
                }
                Err(cause) => {
                    tracing::warn!(cause, "cannot get an OAuth2 token");
                    Some((Instant::now(), cause))
                }
            };
            state.fetching = None;
            drop(ending);
        });
        ended
    }

    async fn fetch(&self) -> Result<Token, String> {
        let OAuth2 { token_url, client_id, client_secret, scopes, parameters, credentials_in_body, .. } =
            &self.settings;
        let (scope, fetched) = (scopes.join(" "), Instant::now());
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend((!scope.is_empty()).then_some(("scope", &*scope)));
        form.extend(parameters.iter().map(|(name, value)| (&**name, &**value)));
        let mut request =
            self.client.post(token_url.clone()).timeout(TIMEOUT).header(ACCEPT, "application/json");
        if *credentials_in_body {
            form.extend([("client_id", &**client_id), ("client_secret", &**client_secret)]);
        } else {
            let encoded = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
            request = request.basic_auth(encoded(client_id), Some(encoded(client_secret)));
        }
        let (mut response, mut body) = (request.form(&form).send().await.map_err(describe)?, Vec::new());
        while body.len() <= MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(describe)?
        {
            body.extend_from_slice(&chunk);
        }
        let answer = serde_json::from_slice(&body).unwrap_or_default();
        Token::read(response.status(), &answer, fetched)
            .map_err(|problem| format!("{}: {problem}", origin(token_url)))
    }
}

impl Token {
    const SCHEME: &str = "Bearer ";

    fn read(status: StatusCode, answer: &Value, fetched: Instant) -> Result<Self, String> {
        if !status.is_success() {
            let code = ERRORS.iter().find(|code| answer["error"] == **code).map(|code| format!(" ({code})"));
            return Err(format!(
                "the token endpoint answers {}{}",
                status.as_u16(),
                code.unwrap_or_default()
            ));
        }
        let text = answer["access_token"].as_str().filter(|text| !text.is_empty());
        let header = text.and_then(|text| HeaderValue::try_from([Self::SCHEME, text].concat()).ok());
        let mut header = header.ok_or("the token endpoint's answer has no access_token")?;
        header.set_sensitive(true);
        // Some servers put the number in quotes.
        let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let life = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|life| !life.is_zero());
        Ok(Self {
            header,
            fetched,
            life: life.unwrap_or(USUAL_LIFE).min(LONGEST_LIFE),
            is_in_doubt: false.into(),
        })
    }

    fn has_lived(&self, share: f64) -> bool {
        self.fetched.elapsed() >= self.life.mul_f64(share)
    }

    /// A service may quote the request's headers.
    pub fn hide_in(&self, response: &mut wit::Response) {
        // A shorter one could be an ordinary part of the answer, and is no secret worth the damage.
        const SHORTEST: usize = 8;
        let Some(token) = self.header.as_bytes().get(Self::SCHEME.len()..).filter(|it| it.len() >= SHORTEST)
        else {
            return;
        };
        for bytes in
            response.headers.iter_mut().filter_map(|header| header.value.as_mut()).chain([&mut response.body])
        {
            for at in Vec::from_iter(memchr::memmem::find_iter(bytes, token)) {
                bytes[at..at + token.len()].fill(b'*');
            }
        }
    }
}
