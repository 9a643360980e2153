//! Keeps the compiled functions of each interpreter: on disk for the next build, and in the store for the next pod.
//!
//! That is machine code, which runs outside the sandbox. So a host takes it from the store only under a seal
//! that needs the fleet's `admin.token`, and writing to the store is not enough to plant any.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use ring::hmac;
use tracing::{debug, info};
use weir_sandbox::Digest;
use weir_store::Fleet;

use crate::files;

const FILES_KEPT: usize = 8;
const SEAL_BYTES: usize = 32;

#[derive(Clone)]
pub struct Interpreters {
    folder: PathBuf,
    shared: Option<(Fleet, hmac::Key)>,
}

impl Interpreters {
    pub fn in_data_dir(data_dir: &Path) -> Self {
        Self { folder: data_dir.join("interpreters"), shared: None }
    }

    pub fn shared_through(self, fleet: &Fleet, token: Option<&str>) -> Self {
        let key = token
            .filter(|_| fleet.is_shared())
            .map(|token| hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()));
        Self { shared: key.map(|key| (fleet.clone(), key)), ..self }
    }

    /// The file for the compiler, with what the fleet has if this host has nothing.
    pub(super) async fn prepare(&self, interpreter: Digest) -> PathBuf {
        let file = self.folder.join(interpreter.to_string());
        if let Some((fleet, key)) = self.shared.as_ref().filter(|_| !file.exists())
            && let Ok(Some(sealed)) = fleet.plugin(&stored_name(key, &file)).await
            && let Some((seal, functions)) = sealed.split_at_checked(SEAL_BYTES)
            && hmac::verify(key, functions, seal).is_ok()
            && files::replace(&file, functions, files::PRIVATE).is_ok()
        {
            info!("the interpreter's machine code comes from the store");
        }
        file
    }

    /// After the compiler has written the file anew.
    pub(super) async fn publish(self, file: PathBuf) {
        for (_, old) in self.files().into_iter().rev().skip(FILES_KEPT) {
            fs::remove_file(old).ok();
        }
        let (Some((fleet, key)), Ok(functions)) = (&self.shared, tokio::fs::read(&file).await) else {
            return;
        };
        let sealed = [hmac::sign(key, &functions).as_ref(), &functions].concat();
        if let Err(error) = fleet.put_plugin(&stored_name(key, &file), sealed.into()).await {
            debug!(%error, "cannot share an interpreter's machine code");
        }
    }

    /// What the store should keep, among its plugins.
    pub fn stored_names(&self) -> Vec<String> {
        let Some((_, key)) = &self.shared else { return Vec::new() };
        self.files().iter().map(|(_, file)| stored_name(key, file)).collect()
    }

    /// Oldest first.
    fn files(&self) -> Vec<(SystemTime, PathBuf)> {
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files = Vec::from_iter(paths.filter_map(|path| Some((written_at(&path).ok()?, path))));
        files.sort();
        files
    }
}

pub(super) fn written_at(file: &Path) -> io::Result<SystemTime> {
    fs::metadata(file)?.modified()
}

/// It changes with the token, since the store never replaces what it has under a name.
fn stored_name(key: &hmac::Key, file: &Path) -> String {
    hex::encode(hmac::sign(key, file.file_name().unwrap_or_default().as_encoded_bytes()))
}
