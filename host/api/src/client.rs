//! Calls a host's admin API.
//!
//! The token goes to that address only: no proxy is used, and no redirect is followed.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{
    Certificate, Method, RequestBuilder, Response, StatusCode, header::RETRY_AFTER, redirect::Policy,
};
use serde::de::DeserializeOwned;
use tokio::time::sleep;
use url::{Url, form_urlencoded};
use weir_core::text::printable;

use crate::bodies::{PageQuery, RangePage, Refusal};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Covers an upload, a compilation, and the wait for the other hosts.
pub const CHANGE_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub struct Client {
    http: reqwest::Client,
    base: Url,
    pub token: String,
}

impl Client {
    pub fn new(base: Url, token: String, ca: Option<&Path>) -> Result<Self> {
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            // The host closes an idle connection, and a change is never sent twice.
            .pool_max_idle_per_host(0)
            .tls_built_in_root_certs(base.scheme() == "https");
        if let Some(path) = ca {
            let unreadable = || format!("cannot read the certificates in {}", path.display());
            let pem = fs::read(path).with_context(unreadable)?;
            for certificate in Certificate::from_pem_bundle(&pem).with_context(unreadable)? {
                builder = builder.add_root_certificate(certificate);
            }
        }
        Ok(Self { http: builder.build().context("cannot set up the client")?, base, token })
    }

    pub fn dashboard_link(&self) -> Url {
        dashboard_link(self.base.clone(), &self.token, None)
    }

    /// `path` follows `/v1`. Each of its parts is escaped.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        let timeout = if method == Method::GET { READ_TIMEOUT } else { CHANGE_TIMEOUT };
        self.http.request(method, url).bearer_auth(&self.token).timeout(timeout)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.ask(self.request(Method::GET, path)).await
    }

    pub async fn ranges(&self, entry: u64, after: Option<u64>) -> Result<RangePage> {
        let request = self.request(Method::GET, &["journal", &entry.to_string(), "ranges"]);
        self.ask(request.query(&PageQuery { after })).await
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        serde_json::from_slice(&self.send(request).await?).map_err(|_| {
            anyhow!("the answer from {} is not that of this version of Weir; check the address", self.base)
        })
    }

    /// The body of a successful answer.
    pub async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        let response = send_within_quota(request).await.map_err(|error| self.unanswered(error))?;
        let status = response.status();
        let body = self.body(response).await?;
        if status.is_success() {
            return Ok(body);
        }
        match serde_json::from_slice(&body) {
            Ok(Refusal { error }) => bail!(printable(error.as_bytes())),
            Err(_) => bail!("{} answered {status}; check that it is a Weir host's admin address", self.base),
        }
    }

    async fn body(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unanswered(error))? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                bail!("the answer from {} is over {MAX_ANSWER_BYTES} bytes; ask for less", self.base);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn unanswered(&self, error: reqwest::Error) -> anyhow::Error {
        let (base, never_arrived) = (&self.base, error.is_connect());
        let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
        let cause = printable(cause.as_bytes());
        match never_arrived {
            true if cause.contains("CaUsedAsEndEntity") => anyhow!(
                "cannot trust the host at {base}: its certificate is marked as an authority's, as `openssl req -x509` \
                 does by default; make it again with `-addext basicConstraints=critical,CA:FALSE`"
            ),
            true if cause.contains("certificate") => anyhow!(
                "cannot trust the host at {base}: {cause}; name its authority with --ca, \
                 and give --admin a name that the certificate holds"
            ),
            true => {
                anyhow!("no host answers at {base}: {cause}; start `weir run`, or name a host with --admin")
            }
            false => anyhow!(
                "the host at {base} gave no answer: {cause}; a change that reached it still takes effect, \
                 so look at `weir status`"
            ),
        }
    }
}

/// A host whose quota is spent has done nothing and says when to return, so a command that pages goes on.
async fn send_within_quota(request: RequestBuilder) -> reqwest::Result<Response> {
    let Some(again) = request.try_clone() else { return request.send().await };
    let response = request.send().await?;
    let seconds = response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
    match seconds.filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS) {
        Some(seconds) => sleep(Duration::from_secs(seconds).min(READ_TIMEOUT)).await,
        None => return Ok(response),
    }
    again.send().await
}

/// A browser sends no fragment to a server, and the page takes this one out of the address.
pub fn dashboard_link(mut address: Url, token: &str, pipeline: Option<&str>) -> Url {
    // The page finds its files relative to this, which behind a proxy may have a path.
    if let Ok(mut path) = address.path_segments_mut() {
        path.pop_if_empty().push("");
    }
    let mut fragment = form_urlencoded::Serializer::new(String::new());
    fragment.extend_pairs(pipeline.map(|name| ("pipeline", name))).append_pair("token", token);
    address.set_fragment(Some(&fragment.finish()));
    address
}
