//! Asks a registry, through Confluent's API. No error shows a credential or a path.

use std::{error::Error, fmt, iter, time::Duration};

use reqwest::{Certificate, Identity, StatusCode, header::ACCEPT, redirect};
use serde::Deserialize;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// For a subject, a version and a schema. A proxy or a wrong path answers 404 without them.
const NOT_FOUND: [i64; 3] = [40401, 40402, 40403];

#[derive(Clone, PartialEq)]
pub struct RegistrySettings {
    pub url: Url,
    /// A user and a password.
    pub login: Option<(String, String)>,
    pub token: Option<String>,
    /// Trusted in place of the system's roots.
    pub ca_pem: Option<String>,
    /// A client certificate and its key.
    pub identity_pem: Option<String>,
}

impl fmt::Debug for RegistrySettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

/// What the registry says of a schema, or of a version of a subject.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub id: Option<u32>,
    pub schema: String,
    pub schema_type: Option<String>,
    pub references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    pub version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: i64,
}

pub struct Client {
    http: reqwest::Client,
    pub settings: RegistrySettings,
}

impl Client {
    pub fn new(settings: RegistrySettings) -> Result<Self, String> {
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
            .timeout(TIMEOUT)
            .tls_built_in_root_certs(settings.url.scheme() == "https" && settings.ca_pem.is_none());
        if let Some(pem) = &settings.ca_pem {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).map_err(cause)?;
            builder = roots.into_iter().fold(builder, reqwest::ClientBuilder::add_root_certificate);
        }
        if let Some(pem) = &settings.identity_pem {
            builder = builder.identity(Identity::from_pem(pem.as_bytes()).map_err(cause)?);
        }
        Ok(Self { http: builder.build().map_err(cause)?, settings })
    }

    /// `None` if the registry itself says that there is no such thing.
    pub async fn get(&self, path: &[&str]) -> Result<Option<Entry>, String> {
        let answer = self.exchange(path).await.and_then(|(status, body)| match status {
            StatusCode::OK => serde_json::from_slice(&body).map(Some).map_err(|_| {
                "does not answer as a schema registry does; check schema_registry.url".to_owned()
            }),
            StatusCode::NOT_FOUND => match serde_json::from_slice(&body) {
                Ok(Refusal { error_code }) if NOT_FOUND.contains(&error_code) => Ok(None),
                _ => Err("has no registry's API at this path (404); check schema_registry.url".to_owned()),
            },
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(format!("answers {status}; check the credentials in [schema_registry], and their rights"))
            }
            _ => Err(format!("answers {status}")),
        });
        answer.map_err(|problem| format!("{self} {problem}"))
    }

    async fn exchange(&self, path: &[&str]) -> Result<(StatusCode, Vec<u8>), String> {
        let mut url = self.settings.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let mut request =
            self.http.get(url).header(ACCEPT, "application/vnd.schemaregistry.v1+json, application/json");
        if let Some((user, password)) = &self.settings.login {
            request = request.basic_auth(user, Some(password));
        }
        if let Some(token) = &self.settings.token {
            request = request.bearer_auth(token);
        }
        let out_of_reach = |error| format!("cannot be reached: {}", cause(error));
        let (mut response, mut body) = (request.send().await.map_err(out_of_reach)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(out_of_reach)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err("answers with more than 4 MiB".to_owned());
            }
        }
        Ok((response.status(), body))
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the schema registry at {:?}", self.settings)
    }
}

/// The innermost cause says what happened, and holds no address.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error).to_string()
}
