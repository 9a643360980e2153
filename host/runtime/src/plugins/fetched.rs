//! A copy of each plugin that was fetched and loaded, so that a host can start while the server is down.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use tracing::warn;
use weir_config::plugin::{Place, Source};
use weir_engine::control::Role;
use weir_sandbox::Digest;

use crate::{files, plugins::fetch::read_file};

/// The copy for one role of one pipeline, alone in its folder.
pub struct Fetched {
    folder: PathBuf,
    file: PathBuf,
}

impl Fetched {
    /// `None` for a file. The name is the pin or else stands for the address, so a copy serves no other.
    pub fn of(source: &Source, data_dir: &Path, pipeline: &str, role: Role) -> Option<Self> {
        let Place::Url(url) = &source.place else { return None };
        let name = source.sha256.unwrap_or_else(|| Digest::of(url.as_str().as_bytes()));
        let folder = data_dir.join("fetched").join(format!("{pipeline}.{}", role.key()));
        Some(Self { file: folder.join(format!("{name}.wasm")), folder })
    }

    /// A pinned plugin cannot change, so its server is asked only once.
    pub async fn read(&self, source: &Source) -> anyhow::Result<Arc<[u8]>> {
        match read_file(&self.file).ok().filter(|copy| source.check(copy).is_ok()) {
            None => super::fetch::read(source).await,
            Some(copy) if source.sha256.is_some() => Ok(copy),
            Some(copy) => Ok(super::fetch::read(source).await.unwrap_or_else(|error| {
                warn!(cause = format!("{error:#}"), "using the copy of a plugin that was fetched before");
                copy
            })),
        }
    }

    pub fn keep(&self, bytes: &[u8]) {
        if read_file(&self.file).is_ok_and(|copy| *copy == *bytes) {
            return;
        }
        if let Err(error) = self.replace(bytes) {
            warn!(folder = %self.folder.display(), %error, "cannot keep a fetched plugin, so the next start needs its server");
        }
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        files::replace(&self.file, bytes, files::PRIVATE)?;
        let all = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
        all.filter(|path| *path != self.file).try_for_each(fs::remove_file)
    }
}
