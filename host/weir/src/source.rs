//! Where a plugin's bytes come from: a file or an HTTPS address, perhaps pinned to a digest.
//!
//! An address is shown without its user, password and query, which is where tokens are.

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use reqwest::{Certificate, Client, StatusCode, redirect};
use url::{Position, Url};
use weir_sandbox::{Digest, MAX_PLUGIN_BYTES};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_REDIRECTS: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub place: Place,
    pub sha256: Option<Digest>,
    /// Trusted for a download, in place of the system's roots.
    pub ca_pem: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Place {
    File(PathBuf),
    Url(Url),
}

impl Place {
    /// Text with `://` is an address, and any other a path from `directory`.
    pub fn parse(text: &str, directory: &Path) -> Result<Self, &'static str> {
        if text.contains("://") { Self::url(text) } else { Ok(Self::File(directory.join(text))) }
    }

    pub fn url(text: &str) -> Result<Self, &'static str> {
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "https");
        url.map(Self::Url).ok_or(
            "a plugin is fetched only from an https:// URL, such as https://plugins.example.com/orders.wasm",
        )
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Url(_) => None,
        }
    }

    /// For the status and the journal.
    pub fn name(&self) -> String {
        match self {
            Self::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Self::Url(url) => {
                let last = url.path().rsplit('/').find(|segment| !segment.is_empty());
                last.or(url.host_str()).unwrap_or_default().to_owned()
            }
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Url(url) => write!(f, "https://{}", &url[Position::BeforeHost..Position::AfterPath]),
        }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// As `sha256sum` prints it, or as registries do, after `sha256:`.
pub fn parse_digest(text: &str) -> Result<Digest, weir_sandbox::ParseDigestError> {
    text.strip_prefix("sha256:").unwrap_or(text).parse()
}

impl Source {
    /// The bytes, not yet [checked](Self::check).
    pub async fn read(&self) -> Result<Arc<[u8]>> {
        match &self.place {
            Place::File(path) => {
                read_file(path).with_context(|| format!("cannot read the plugin {}", self.place))
            }
            Place::Url(url) => {
                self.download(url).await.with_context(|| format!("cannot fetch the plugin {}", self.place))
            }
        }
    }

    pub fn check(&self, bytes: &[u8]) -> Result<Digest> {
        let (place, digest) = (&self.place, Digest::of(bytes));
        ensure!(bytes.len() <= MAX_PLUGIN_BYTES, "{place} {}", too_large());
        if let Some(pinned) = self.sha256.filter(|pinned| *pinned != digest) {
            bail!("{place} has the SHA-256 {digest}, and is pinned to {pinned}; find out which is right");
        }
        Ok(digest)
    }

    async fn download(&self, url: &Url) -> Result<Arc<[u8]>> {
        let mut response = self.client()?.get(url.clone()).send().await.map_err(describe)?;
        ensure!(response.status() == StatusCode::OK, "the server answered {}", response.status());
        ensure!(response.content_length().unwrap_or(0) <= MAX_PLUGIN_BYTES as u64, "it {}", too_large());
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(describe)? {
            ensure!(bytes.len() + chunk.len() <= MAX_PLUGIN_BYTES, "it {}", too_large());
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }

    fn client(&self) -> Result<Client> {
        let redirects = redirect::Policy::custom(|attempt| match attempt.url().scheme() {
            "https" if attempt.previous().len() <= MAX_REDIRECTS => attempt.follow(),
            "https" => attempt.error(format!("more than {MAX_REDIRECTS} redirects")),
            _ => attempt.error("the server redirects to an address without TLS"),
        });
        let mut builder = Client::builder()
            .no_proxy()
            .redirect(redirects)
            .referer(false)
            .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT)
            .timeout(DOWNLOAD_TIMEOUT)
            .tls_built_in_root_certs(self.ca_pem.is_none());
        if let Some(pem) = &self.ca_pem {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
            for root in roots.context("its CA is not a certificate in PEM form")? {
                builder = builder.add_root_certificate(root);
            }
        }
        builder.build().map_err(describe)
    }
}

/// Reads no more than it takes to see that a file is too large.
pub fn read_file(path: &Path) -> std::io::Result<Arc<[u8]>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_PLUGIN_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

fn too_large() -> String {
    let limit = ByteSize(MAX_PLUGIN_BYTES as u64);
    format!("is larger than a plugin's limit of {limit}; build it for release, stripped")
}

/// The innermost cause says what happened, and holds no address.
fn describe(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause())
}
