//! Finds a host's admin API, and calls it.
//!
//! The token goes to that address only: no proxy is used, and no redirect is followed.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{
    Certificate, Method, RequestBuilder, Response, StatusCode, header::RETRY_AFTER, redirect::Policy,
};
use serde::de::DeserializeOwned;
use tokio::time::sleep;
use url::Url;

use super::terminal::printable;
use crate::{
    admin::{
        bodies::{Access, PageQuery, RangePage, Refusal},
        dashboard, tokens,
    },
    config::{Config, ConfigArg, ConfigError},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Covers an upload, a compilation, and the wait for the other hosts.
const CHANGE_TIMEOUT: Duration = Duration::from_mins(5);
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Connection {
    #[command(flatten)]
    pub config: ConfigArg,
    /// A host's admin address, such as https://worker-1:9470 [default: admin.listen]
    #[arg(long, value_name = "URL", value_parser = admin_url)]
    admin: Option<Url>,
    /// A file that holds the token [default: admin.token, or the one in data_dir]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authority that signed the host's certificate, in PEM [default: admin.tls.ca]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
}

impl Connection {
    /// With both `--admin` and `--token-file` it needs no configuration, which may be broken just now.
    pub fn open(&self, needed: Access) -> Result<Client> {
        let token = self.token_file.as_deref().map(tokens::read).transpose().map_err(anyhow::Error::msg)?;
        if let (Some(base), Some(token)) = (&self.admin, &token) {
            return Client::new(base.clone(), token.clone(), self.ca.as_deref());
        }
        let config = self.config.load().map_err(|error| {
            ConfigError(format!(
                "{error}\nTo reach a running host without this file, \
                 give --admin URL and --token-file DATA_DIR/admin.token"
            ))
        })?;
        let base = self.admin.clone().map_or_else(|| configured_url(&config), Ok)?;
        let token = token.map_or_else(|| configured_token(&config, needed), Ok)?;
        let ca = config.admin.tls.as_ref().map(|tls| tls.ca.as_deref().unwrap_or(&tls.certificate));
        Client::new(base, token, self.ca.as_deref().or(ca))
    }

    /// With the configuration's read-only token, unless `--token-file` names a token.
    pub fn open_read_only(&self) -> Result<Client> {
        let mut client = self.open(Access::Read)?;
        if self.token_file.is_none() {
            client.token = tokens::find(&self.config.load()?, Access::Read).map_err(anyhow::Error::msg)?;
        }
        Ok(client)
    }

    /// The admin address, if nothing takes a connection there.
    pub async fn deserted_address(&self, config: &Config) -> Option<Url> {
        let base = self.admin.clone().or_else(|| configured_url(config).ok())?;
        let addresses = base.socket_addrs(|| None).ok()?;
        let connection = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::TcpStream::connect(&*addresses));
        (!matches!(connection.await, Ok(Ok(_)))).then_some(base)
    }
}

impl Client {
    fn new(base: Url, token: String, ca: Option<&Path>) -> Result<Self> {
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
        dashboard::link(self.base.clone(), &self.token, None)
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

fn admin_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let url = text.parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https") && is_plain(url));
    url.ok_or("give an address such as http://127.0.0.1:9470 or https://worker-1:9470")
}

fn configured_url(config: &Config) -> Result<Url> {
    let listen = config.admin.listen;
    let ip = match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    let scheme = if config.admin.tls.is_some() { "https" } else { "http" };
    Ok(format!("{scheme}://{}", SocketAddr::new(ip, listen.port())).parse()?)
}

fn configured_token(config: &Config, needed: Access) -> Result<String> {
    let token = tokens::find(config, Access::Change).or_else(|problem| match needed {
        Access::Read => tokens::find(config, Access::Read).map_err(|_| problem),
        Access::Change => Err(problem),
    });
    token.map_err(|problem| {
        anyhow!("{problem}; if no host has run here yet, start `weir run`, or else give --token-file")
    })
}
