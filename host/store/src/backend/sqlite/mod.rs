//! The embedded store. One host owns the file, so claims live in memory and die with it.

mod filter;
mod ids;

use std::{
    collections::hash_map::Entry,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};
use tokio::task::spawn_blocking;
use uuid::Uuid;
use weir_core::MessageId;

use self::ids::DoneIds;
use crate::{
    Claim, StoreError,
    backend::{Backend, Hold, KvEntry, LogName, millis},
    database::{file, sqlite::Sqlite},
};

const MIGRATIONS: &[&str] = &[include_str!("../../../migrations/sqlite/1_log_and_kv.sql")];
const CACHE_KIB: i32 = 16 << 10;

pub(crate) struct SqliteBackend {
    file: Sqlite,
    /// By group. Locked only by whoever has the connection.
    logs: Arc<Mutex<HashMap<String, Log>>>,
}

struct Log {
    done: DoneIds,
    leases: HashMap<MessageId, Lease>,
}

struct Lease {
    holder: Uuid,
    until: Instant,
}

impl SqliteBackend {
    pub async fn open(data_dir: PathBuf) -> Result<Self, StoreError> {
        let path = data_dir.join("store.sqlite");
        let lock = spawn_blocking(move || file::lock(&data_dir)).await.map_err(StoreError::unavailable)??;
        let file = Sqlite::open(path, MIGRATIONS, lock).await?;
        file.with_connection(|connection| Ok(connection.pragma_update(None, "cache_size", -CACHE_KIB)?))
            .await?;
        Ok(Self { file, logs: Arc::default() })
    }

    async fn with_log<T: Send + 'static>(
        &self,
        name: &LogName,
        work: impl FnOnce(&mut Connection, &mut Log) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (group, logs) = (name.group.clone(), self.logs.clone());
        self.file
            .with_connection(move |connection| {
                let mut logs = logs.lock();
                let log = match logs.entry(group) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let done = DoneIds::load(connection, new.key())?;
                        new.insert(Log { done, leases: HashMap::default() })
                    }
                };
                work(connection, log)
            })
            .await
    }
}

#[async_trait]
impl Backend for SqliteBackend {
    async fn claim(&self, name: &LogName, wanted: Vec<(Hold, Duration)>) -> Result<Vec<Claim>, StoreError> {
        self.with_log(name, move |connection, log| {
            let ids: Vec<MessageId> = wanted.iter().map(|(hold, _)| hold.id).collect();
            let done = log.done.contains(connection, &ids)?;
            let now = Instant::now();
            let answer = |((hold, lease), done): ((Hold, Duration), bool)| {
                if done {
                    Claim::Done
                } else if log.leases.get(&hold.id).is_some_and(|lease| lease.until > now) {
                    Claim::Busy
                } else {
                    log.leases.insert(hold.id, Lease { holder: hold.holder, until: now + lease });
                    Claim::Granted
                }
            };
            Ok(wanted.into_iter().zip(done).map(answer).collect())
        })
        .await
    }

    async fn renew(&self, name: &LogName, held: Vec<(Hold, Duration)>) -> Result<(), StoreError> {
        self.with_log(name, move |_, log| {
            let now = Instant::now();
            for (Hold { id, holder }, lease) in held {
                if log.leases.get(&id).is_none_or(|lease| lease.holder == holder || lease.until <= now) {
                    log.leases.insert(id, Lease { holder, until: now + lease });
                }
            }
            Ok(())
        })
        .await
    }

    async fn settle(
        &self,
        name: &LogName,
        done: Vec<MessageId>,
        released: Vec<Hold>,
    ) -> Result<(), StoreError> {
        self.with_log(name, move |connection, log| {
            for hold in released {
                if let Entry::Occupied(lease) = log.leases.entry(hold.id)
                    && lease.get().holder == hold.holder
                {
                    lease.remove();
                }
            }
            if done.is_empty() { Ok(()) } else { log.done.insert(connection, &done) }
        })
        .await
    }

    /// Works in short turns, so that claims go on meanwhile.
    async fn expire(&self, name: &LogName, keep: Duration) -> Result<(), StoreError> {
        while self.with_log(name, move |connection, log| log.done.expire_one(connection, keep)).await? {}
        while self.file.with_connection(|connection| file::shrink(connection)).await? {}
        Ok(())
    }

    async fn kv_get(&self, pipeline: &str, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let (pipeline, key) = (pipeline.to_owned(), key.to_owned());
        self.file.with_connection(move |connection| {
            let mut select = connection.prepare_cached(
                "SELECT value FROM kv WHERE pipeline = ? AND key = ? AND (expires_ms IS NULL OR expires_ms > ?)",
            )?;
            Ok(select.query_row(params![pipeline, key, now_ms()], |row| row.get(0)).optional()?)
        })
        .await
    }

    async fn kv_set(&self, pipeline: &str, entry: KvEntry, budget: usize) -> Result<bool, StoreError> {
        let pipeline = pipeline.to_owned();
        self.file
            .with_connection(move |connection| {
                let now_ms = now_ms();
                let expires_ms = entry.ttl.map(|ttl| now_ms + millis(ttl));
                let transaction = connection.transaction()?;
                transaction.prepare_cached("DELETE FROM kv WHERE expires_ms <= ?")?.execute([now_ms])?;
                transaction.prepare_cached(DELETE_KEY)?.execute([&pipeline, &entry.key])?;
                transaction.prepare_cached("INSERT INTO kv VALUES (?, ?, ?, ?, ?)")?.execute(params![
                    pipeline,
                    entry.key,
                    entry.size,
                    expires_ms,
                    entry.value
                ])?;
                let used: usize = transaction
                    .prepare_cached("SELECT size FROM kv_usage WHERE pipeline = ?")?
                    .query_row([&pipeline], |row| row.get(0))?;
                if used > budget {
                    return Ok(false);
                }
                transaction.commit()?;
                Ok(true)
            })
            .await
    }

    async fn kv_delete(&self, pipeline: &str, key: &str) -> Result<(), StoreError> {
        let (pipeline, key) = (pipeline.to_owned(), key.to_owned());
        self.file
            .with_connection(move |connection| {
                connection.prepare_cached(DELETE_KEY)?.execute([pipeline, key])?;
                Ok(())
            })
            .await
    }
}

const DELETE_KEY: &str = "DELETE FROM kv WHERE pipeline = ? AND key = ?";

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
