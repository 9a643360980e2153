//! Where a plugin's bytes come from: a file, an HTTPS address or a registry, perhaps pinned to a digest, or the binary itself.
//!
//! An address is shown without its user, password and query, which is where tokens are.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use url::{Position, Url};
use weir_engine::control::Choice;
use weir_sandbox::{Digest, MAX_PLUGIN_BYTES};

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub place: Place,
    pub sha256: Option<Digest>,
    /// Trusted for a download, in place of the system's roots.
    pub ca_pem: Option<String>,
    /// In PEM. It holds for all the plugins of the pipeline.
    pub public_key: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Place {
    File(PathBuf),
    Url(Url),
    Oci(Url),
    Builtin(Builtin),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Push,
    Webhook,
    Lite,
    Shed,
    Sample,
}

impl Builtin {
    pub const ALL: [Self; 5] = [Self::Push, Self::Webhook, Self::Lite, Self::Shed, Self::Sample];

    /// As in `builtin:push`.
    pub fn named(name: &str) -> Result<Self, &'static str> {
        let found = Self::ALL.into_iter().find(|builtin| builtin.to_string().eq_ignore_ascii_case(name));
        found.ok_or("the built-in plugins are builtin:push, builtin:webhook, builtin:lite, builtin:shed and builtin:sample")
    }
}

impl fmt::Display for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", Choice::BUILTIN, format!("{self:?}").to_lowercase())
    }
}

impl Place {
    /// Text with `://` is an address, and any other a path from `directory`.
    pub fn parse(text: &str, directory: &Path) -> Result<Self, &'static str> {
        if text.to_lowercase().starts_with(Choice::BUILTIN) {
            return Builtin::named(text).map(Self::Builtin);
        }
        if text.contains("://") { Self::url(text) } else { Ok(Self::File(directory.join(text))) }
    }

    pub fn url(text: &str) -> Result<Self, &'static str> {
        let is_reference = |url: &Url| {
            let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
            is_plain && url.has_host() && url.path().len() > 1
        };
        match Url::parse(text.trim()) {
            Ok(url) if url.scheme() == "https" => Ok(Self::Url(url)),
            Ok(url) if url.scheme() == "oci" && is_reference(&url) => Ok(Self::Oci(url)),
            _ if text.starts_with("oci:") => Err(
                "write a registry's plugin as oci://registry.example.com/orders:1.2, and log in with `docker login`",
            ),
            _ => Err(
                "a plugin is fetched only from an https:// URL, such as https://plugins.example.com/orders.wasm, \
                 or from a registry, such as oci://registry.example.com/orders:1.2",
            ),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Url(_) | Self::Oci(_) | Self::Builtin(_) => None,
        }
    }

    /// For the status and the journal.
    pub fn name(&self) -> String {
        match self {
            Self::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Self::Url(url) | Self::Oci(url) => {
                let last = url.path().rsplit('/').find(|segment| !segment.is_empty());
                last.or(url.host_str()).unwrap_or_default().to_owned()
            }
            Self::Builtin(builtin) => builtin.to_string(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Url(url) => write!(f, "https://{}", &url[Position::BeforeHost..Position::AfterPath]),
            Self::Oci(url) => url.fmt(f),
            Self::Builtin(builtin) => builtin.fmt(f),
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

impl From<Place> for Source {
    fn from(place: Place) -> Self {
        Self { place, sha256: None, ca_pem: None, public_key: None }
    }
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
