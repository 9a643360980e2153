//! Keeps `data_dir` from other users: it holds tokens, `kv` values, settings and machine code.

use std::{
    env,
    ffi::OsStr,
    fs::{self, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::{fs::Mode, process};
use tracing::warn;

const GROUP_AND_OTHERS: u32 = 0o077;
const STICKY: u32 = 0o1000;
const DATABASES: [&str; 3] = ["store.sqlite", "fleet.sqlite", "fleet-copy.sqlite"];
const DATABASE_ENDINGS: [&str; 4] = ["", "-wal", "-shm", "-journal"];
pub const ORDERS: &str = "orders.json";
const OTHER_NAMES: [&str; 7] =
    [ORDERS, "store.lock", "store.ids", "admin.token", "admin.read_token", "compiled", "fetched"];

/// Creates the folder if it is missing, and closes to others all that Weir has there or will write.
///
/// The folder itself keeps its mode unless it is Weir's alone: a volume may belong to another user, and a
/// general folder serves other programs too.
pub fn make_private(folder: &Path) -> io::Result<()> {
    // SQLite and Wasmtime's cache create files of their own, and take no mode for them.
    process::umask(process::umask(Mode::RWXG | Mode::RWXO) | Mode::RWXG | Mode::RWXO);
    fs::create_dir_all(folder)?;
    // A volume may let Weir write and not list, so each name is tried.
    for name in names() {
        close_tree(folder.join(name));
    }
    let metadata = fs::metadata(folder)?;
    if is_weirs_alone(folder, &metadata) {
        close(folder, &metadata);
    }
    Ok(())
}

fn names() -> impl Iterator<Item = String> {
    let databases = DATABASES.into_iter().flat_map(|name| DATABASE_ENDINGS.map(|end| format!("{name}{end}")));
    databases.chain(OTHER_NAMES.map(str::to_owned))
}

fn is_weirs_alone(folder: &Path, metadata: &Metadata) -> bool {
    let is_same = |other: Metadata| (other.dev(), other.ino()) == (metadata.dev(), metadata.ino());
    let mut general = [env::current_dir().ok(), env::home_dir()].into_iter().flatten();
    // A crash can leave one of `replace`'s partial files.
    let is_expected = |name: &OsStr| {
        names().any(|ours| *name == *ours)
            || name == "lost+found"
            || name.as_encoded_bytes().starts_with(b".tmp")
    };
    metadata.uid() == process::geteuid().as_raw()
        && metadata.mode() & STICKY == 0
        && !general.any(|other| fs::metadata(other).is_ok_and(is_same))
        && fs::read_dir(folder)
            .is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(|it| is_expected(&it.file_name()))))
}

/// Follows no link, since what it leads to is not Weir's to change.
fn close_tree(root: PathBuf) {
    let mut left = vec![root];
    while let Some(path) = left.pop() {
        let Some(metadata) = fs::symlink_metadata(&path).ok().filter(|it| !it.is_symlink()) else { continue };
        close(&path, &metadata);
        if metadata.is_dir() {
            left.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
}

/// Some file systems have no modes, and a volume's files may be an earlier user's. Neither stops a host.
fn close(path: &Path, metadata: &Metadata) {
    let private = Permissions::from_mode(metadata.mode() & !GROUP_AND_OTHERS);
    if metadata.mode() & GROUP_AND_OTHERS != 0
        && let Err(error) = fs::set_permissions(path, private)
    {
        warn!(path = %path.display(), %error, "other users may be able to read this; give it to Weir's user");
    }
}
