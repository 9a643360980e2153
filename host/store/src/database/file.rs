//! Opens a SQLite file: one host at a time, and never one that a newer Weir wrote.

use std::{
    fs::{File, TryLockError},
    path::Path,
    time::{Duration, Instant},
};

use rusqlite::Connection;

use crate::StoreError;

/// A host that was just stopped may need a moment to let go.
const LOCK_WAIT: Duration = Duration::from_secs(2);

/// The lock lasts while the returned file is open, and never outlives the process.
pub(crate) fn lock(data_dir: &Path) -> Result<File, StoreError> {
    let failed = |error| StoreError::Unavailable(format!("cannot write to {}: {error}", data_dir.display()));
    std::fs::create_dir_all(data_dir).map_err(failed)?;
    let file = File::options().create(true).append(true).open(data_dir.join("store.lock")).map_err(failed)?;
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                return Err(StoreError::Locked(data_dir.to_owned()));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

pub(super) fn open(path: &Path, migrations: &[&str]) -> Result<Connection, StoreError> {
    let failed = |error| StoreError::Unavailable(format!("cannot open {}: {error}", path.display()));
    let mut connection = Connection::open(path).map_err(failed)?;
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
    let known = migrations.len() as u32;
    if found > known {
        return Err(StoreError::TooNew { found, known });
    }
    migrate(&mut connection, found, migrations).map_err(failed)?;
    Ok(connection)
}

fn migrate(connection: &mut Connection, found: u32, migrations: &[&str]) -> rusqlite::Result<()> {
    if found == 0 {
        connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA journal_size_limit = 16777216;
         PRAGMA foreign_keys = ON;",
    )?;
    for (version, migration) in (1_u32..).zip(migrations).skip(found as usize) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}

/// Gives a few megabytes of free pages back to the file system. False once none are left.
pub(crate) fn shrink(connection: &Connection) -> Result<bool, StoreError> {
    let free_pages: i64 = connection.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
    if free_pages == 0 {
        return Ok(false);
    }
    // The pragma frees one page for each row that is read.
    connection.pragma(None, "incremental_vacuum", 1024, |_| Ok(()))?;
    connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()))?;
    let left: i64 = connection.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
    Ok(left < free_pages)
}
