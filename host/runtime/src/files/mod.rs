//! Writing a file that others may be reading.

pub mod data_dir;

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

pub const PRIVATE: u32 = 0o600;
/// As far as the umask allows.
pub const SHARED: u32 = 0o666;

/// A reader or a crash finds the old bytes or the new, and never a part. `mode` holds from the first moment.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut partial =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    partial.write_all(bytes)?;
    partial.as_file().sync_all()?;
    partial.persist(&path)?;
    Ok(())
}
