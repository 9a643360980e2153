//! Where a plugin's bytes come from: a file or an HTTPS address, perhaps pinned to a digest.
//!
//! An address is shown without its user, password and query, which is where tokens are.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use url::{Position, Url};
use weir_sandbox::{Digest, MAX_PLUGIN_BYTES};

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
    pub fn check(&self, bytes: &[u8]) -> Result<Digest> {
        let (place, digest) = (&self.place, Digest::of(bytes));
        ensure!(bytes.len() <= MAX_PLUGIN_BYTES, "{place} {}", too_large());
        if let Some(pinned) = self.sha256.filter(|pinned| *pinned != digest) {
            bail!("{place} has the SHA-256 {digest}, and is pinned to {pinned}; find out which is right");
        }
        Ok(digest)
    }
}

/// Completes a sentence about a plugin.
pub fn too_large() -> String {
    let limit = ByteSize(MAX_PLUGIN_BYTES as u64);
    format!("is larger than a plugin's limit of {limit}; build it for release, stripped")
}
