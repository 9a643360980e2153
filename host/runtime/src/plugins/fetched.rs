//! A copy of each plugin that was fetched and loaded, so that a host can start while the server is down.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use tracing::warn;
use weir_config::plugin::{Place, Source};
use weir_engine::control::Role;
use weir_sandbox::Digest;

use super::{
    fetch::{Package, read_file},
    signature::{PublicKeys, Signature},
};
use crate::files;

/// The copy for one role of one pipeline, alone in its folder with its signature.
pub struct Fetched {
    folder: PathBuf,
    file: PathBuf,
}

impl Fetched {
    /// `None` for a file. The name is the pin or else stands for the address, so a copy serves no other.
    pub fn of(source: &Source, data_dir: &Path, pipeline: &str, role: Role) -> Option<Self> {
        let (Place::Url(url) | Place::Oci(url)) = &source.place else { return None };
        let name = source.sha256.unwrap_or_else(|| Digest::of(url.as_str().as_bytes()));
        let folder = data_dir.join("fetched").join(format!("{pipeline}.{}", role.key()));
        Some(Self { file: folder.join(format!("{name}.wasm")), folder })
    }

    /// A pinned plugin cannot change, so its server is asked only once.
    pub async fn read(&self, source: &Source, keys: &PublicKeys) -> anyhow::Result<Package> {
        let signatures =
            fs::read_to_string(self.signature_file()).ok().and_then(|text| Signature::parse(&text).ok());
        let copy =
            read_file(&self.file).map(|bytes| Package { bytes, signatures: signatures.unwrap_or_default() });
        let is_sound =
            |it: &Package| source.check(&it.bytes).is_ok() && keys.admit(&it.bytes, &it.signatures).is_ok();
        let admitted = |it: Package| keys.admit(&it.bytes, &it.signatures).map(|_| it);
        let fetch = super::fetch::read(source, keys.are_set());
        match copy.ok().filter(is_sound) {
            None => fetch.await,
            Some(copy) if source.sha256.is_some() => Ok(copy),
            Some(copy) => Ok(fetch.await.and_then(admitted).unwrap_or_else(|error| {
                warn!(cause = format!("{error:#}"), "using the copy of a plugin that was fetched before");
                copy
            })),
        }
    }

    pub fn keep(&self, bytes: &[u8], signature: Option<&str>) {
        let has_signature =
            signature.is_none() || fs::read_to_string(self.signature_file()).ok().as_deref() == signature;
        if has_signature && read_file(&self.file).is_ok_and(|copy| *copy == *bytes) {
            return;
        }
        if let Err(error) = self.replace(bytes, signature) {
            warn!(folder = %self.folder.display(), %error, "cannot keep a fetched plugin, so the next start needs its server");
        }
    }

    fn signature_file(&self) -> PathBuf {
        self.file.with_extension("signature")
    }

    fn replace(&self, bytes: &[u8], signature: Option<&str>) -> io::Result<()> {
        files::replace(&self.file, bytes, files::PRIVATE)?;
        let all = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
        all.filter(|path| *path != self.file).try_for_each(fs::remove_file)?;
        signature
            .map_or(Ok(()), |text| files::replace(&self.signature_file(), text.as_bytes(), files::PRIVATE))
    }
}
