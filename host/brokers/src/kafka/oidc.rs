//! The OAuth login with a client's id and secret, under librdkafka's names for its properties.
//!
//! librdkafka's own would need the system's libcurl.

use std::{
    collections::BTreeMap,
    error::Error,
    fs,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, Url, header::CONTENT_TYPE, redirect::Policy};
use serde_json::Value;

use super::bearer::{Login, Step, Token};
use crate::BrokerError;

pub const SECRET: &str = "sasl.oauthbearer.client.secret";
const METHOD: &str = "sasl.oauthbearer.method";
const TIMEOUT: Duration = Duration::from_secs(20);
const MOST_ANSWER_BYTES: usize = 1 << 20;
/// Of a token that does not say.
const USUAL_LIFE: Duration = Duration::from_mins(5);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Settings {
    url: Url,
    id: String,
    secret: String,
    scope: Option<String>,
    extensions: Vec<String>,
    /// In place of the system's.
    roots: Vec<Certificate>,
}

impl Settings {
    /// `None` unless the properties ask for this login.
    pub fn take(properties: &mut BTreeMap<String, String>) -> Result<Option<Self>, BrokerError> {
        let refusal = |why: String| BrokerError::Config(format!("broker.properties: {why}"));
        let is = |name, value: &str| properties.get(name).map(|set| set.eq_ignore_ascii_case(value));
        if is(METHOD, "oidc") != Some(true) {
            return Ok(None);
        }
        let grant = [
            is("sasl.oauthbearer.grant.type", "client_credentials"),
            is("sasl.oauthbearer.metadata.authentication.type", "none"),
        ];
        if grant.contains(&Some(false)) {
            let why =
                "an OAuth login without a client's secret needs a Weir that was built with `--features curl`";
            return if cfg!(feature = "curl") { Ok(None) } else { Err(refusal(why.to_owned())) };
        }
        let mut take = |name: &str| properties.remove(&format!("sasl.oauthbearer.{name}"));
        ["method", "grant.type", "metadata.authentication.type", "sub.claim.name"]
            .into_iter()
            .for_each(|name| drop(take(name)));
        let (scope, extensions) = (take("scope"), take("extensions").unwrap_or_default());
        let mut required = |name: &str| {
            let found = take(name).or_else(|| take(&format!("client.credentials.{name}")));
            found.ok_or_else(|| refusal(format!("the OAuth login needs `sasl.oauthbearer.{name}`")))
        };
        let (url, id, secret) =
            (required("token.endpoint.url")?, required("client.id")?, required("client.secret")?);
        let url = Url::parse(&url)
            .map_err(|_| refusal("`sasl.oauthbearer.token.endpoint.url` is no URL".to_owned()))?;
        let pairs =
            extensions.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| pair.split_once('='));
        let pairs = pairs.collect::<Option<Vec<_>>>();
        let pairs = pairs.ok_or_else(|| {
            refusal("write `sasl.oauthbearer.extensions` as name=value,name=value".to_owned())
        })?;
        let extensions =
            pairs.into_iter().flat_map(<[_; 2]>::from).map(|text| text.trim().to_owned()).collect();
        let roots = roots(properties)
            .map_err(|error| refusal(format!("cannot use `https.ca.location` or `https.ca.pem`: {error}")))?;
        Ok(Some(Self { url, id, secret, scope, extensions, roots }))
    }

    async fn fetch(&self) -> Result<Token, Box<dyn Error>> {
        let client = Client::builder()
            .timeout(TIMEOUT)
            .redirect(Policy::none())
            .tls_built_in_root_certs(self.roots.is_empty());
        let client = self
            .roots
            .iter()
            .cloned()
            .fold(client, |client, root| client.add_root_certificate(root))
            .build()?;
        // As librdkafka sends it, so that a scope which is encoded already stays the same.
        let scope = self.scope.as_ref().map(|scope| format!("&scope={scope}")).unwrap_or_default();
        let request = client.post(self.url.clone()).basic_auth(&self.id, Some(&self.secret));
        let request = request
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(format!("grant_type=client_credentials{scope}"));
        let (mut response, mut body) =
            (request.send().await.map_err(reqwest::Error::without_url)?, Vec::new());
        if !response.status().is_success() {
            return Err(format!("it answers {}", response.status()).into());
        }
        while body.len() <= MOST_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
        {
            body.extend(chunk);
        }
        let answer = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let text = answer["access_token"].as_str().ok_or("its answer has no `access_token`")?;
        let life = answer["expires_in"].as_u64().map(Duration::from_secs).or_else(|| life_by_claim(text));
        Ok(Token {
            text: text.to_owned(),
            expires: SystemTime::now() + life.unwrap_or(USUAL_LIFE).min(Duration::from_hours(24)),
            extensions: self.extensions.clone(),
            advice:
                "check `sasl.oauthbearer.scope` and `.extensions`, and that the broker trusts this provider"
                    .to_owned(),
        })
    }

    fn fetch_blocking(&self) -> Result<Token, BrokerError> {
        let fetch = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let fetched = runtime.block_on(self.fetch());
            // A name lookup that hangs is not waited for.
            runtime.shutdown_background();
            fetched
        };
        fetch().map_err(|error| {
            let cause = std::iter::successors(Some(&*error), |error| (*error).source())
                .last()
                .map(ToString::to_string);
            BrokerError::Unavailable(format!(
                "no token to log in to Kafka from {} ({}); check the `sasl.oauthbearer.*` properties",
                self.url.origin().ascii_serialization(),
                cause.unwrap_or_default()
            ))
        })
    }
}

/// Each token is fetched with `settings` as they are then.
pub fn login(settings: Arc<Mutex<Settings>>) -> Login {
    let mut last = None::<Token>;
    Login::new(("OAuth", "OAuth tokens"), move || {
        let current = settings.lock().clone();
        let (fetched, now) = (current.fetch_blocking(), SystemTime::now());
        let half_life = |token: &Token| token.expires.duration_since(now).unwrap_or_default() / 2;
        let pause = fetched.as_ref().map_or(RETRY, half_life).max(Duration::from_secs(1));
        let failure = fetched.map(|token| last = Some(token)).err();
        Step { token: last.clone().filter(|token| token.expires > now), failure, pause }
    })
}

fn roots(properties: &mut BTreeMap<String, String>) -> Result<Vec<Certificate>, Box<dyn Error>> {
    let file =
        properties.remove("https.ca.location").filter(|file| file != "probe").map(read_pem).transpose()?;
    let pem = file.or(properties.remove("https.ca.pem").map(String::into_bytes));
    Ok(pem.map(|pem| Certificate::from_pem_bundle(&pem)).transpose()?.unwrap_or_default())
}

/// A file, or all those of a folder.
fn read_pem(path: String) -> std::io::Result<Vec<u8>> {
    let Ok(folder) = fs::read_dir(&path) else { return fs::read(path) };
    Ok(Vec::from_iter(folder.flatten().flat_map(|entry| fs::read(entry.path()))).join(&b'\n'))
}

fn life_by_claim(jwt: &str) -> Option<Duration> {
    let claims =
        serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()?;
    Some(Duration::from_secs(claims["exp"].as_u64()?).saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
}
