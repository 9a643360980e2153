//! The embedded store. One host owns the file, so claims live in memory and die with it.

mod ids;

use std::{
    collections::hash_map::Entry,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use foldhash::HashMap;
use rusqlite::{OptionalExtension, params};
use tokio::{sync::Mutex, task::spawn_blocking, time::sleep};
use uuid::Uuid;
use weir_core::MessageId;

use self::ids::DoneIds;
use crate::{
    Claim, StoreError,
    backend::{Backend, Hold, KvEntry, LogName, millis},
    database::{
        file,
        sqlite::{Sqlite, take_turn},
    },
};

const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/sqlite/1_log_and_kv.sql"),
    include_str!("../../../migrations/sqlite/2_id_segments.sql"),
];
const CACHE_KIB: i32 = 4 << 10;
/// Between two batches of a migration, which leaves most turns to the claims.
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct SqliteBackend {
    file: Arc<Sqlite>,
    segments: PathBuf,
    /// Apart from the connection, so that `kv` waits for no lookup.
    logs: Arc<Mutex<Logs>>,
}

#[derive(Default)]
struct Logs {
    /// From its first use, so that a damaged log stops only the pipelines that need it.
    done: Option<DoneIds>,
    /// By group.
    leases: HashMap<String, Leases>,
}

type Leases = HashMap<MessageId, Lease>;

struct Lease {
    holder: Uuid,
    until: Instant,
}

impl SqliteBackend {
    pub async fn open(data_dir: PathBuf) -> Result<Self, StoreError> {
        let (path, segments) = (data_dir.join("store.sqlite"), data_dir.join("store.ids"));
        let lock = spawn_blocking(move || file::lock(&data_dir)).await.map_err(StoreError::unavailable)??;
        let file = Arc::new(Sqlite::open(path, MIGRATIONS, lock).await?);
        file.with_connection(|connection| Ok(connection.pragma_update(None, "cache_size", -CACHE_KIB)?))
            .await?;
        Ok(Self { file, segments, logs: Arc::default() })
    }

    /// `work` gets the ids, the group's name and its leases.
    async fn with_log<T: Send + 'static>(
        &self,
        name: &LogName,
        work: impl FnOnce(&mut DoneIds, &str, &mut Leases) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (group, file, segments) = (name.group.clone(), self.file.clone(), self.segments.clone());
        take_turn(&self.logs, move |logs| {
            let done = match &mut logs.done {
                Some(done) => done,
                unopened => unopened.insert(DoneIds::open(file, segments)?),
            };
            work(done, &group, logs.leases.entry(group.clone()).or_default())
        })
        .await
    }
}

#[async_trait]
impl Backend for SqliteBackend {
    async fn claim(&self, name: &LogName, wanted: Vec<(Hold, Duration)>) -> Result<Vec<Claim>, StoreError> {
        self.with_log(name, move |done, group, leases| {
            let ids: Vec<MessageId> = wanted.iter().map(|(hold, _)| hold.id).collect();
            let done = done.contains(group, &ids)?;
            let now = Instant::now();
            let answer = |((hold, lease), done): ((Hold, Duration), bool)| {
                if done {
                    Claim::Done
                } else if leases.get(&hold.id).is_some_and(|lease| lease.until > now) {
                    Claim::Busy
                } else {
                    leases.insert(hold.id, Lease { holder: hold.holder, until: now + lease });
                    Claim::Granted
                }
            };
            Ok(wanted.into_iter().zip(done).map(answer).collect())
        })
        .await
    }

    async fn renew(&self, name: &LogName, held: Vec<(Hold, Duration)>) -> Result<(), StoreError> {
        self.with_log(name, move |_, _, leases| {
            let now = Instant::now();
            for (Hold { id, holder }, lease) in held {
                if leases.get(&id).is_none_or(|lease| lease.holder == holder || lease.until <= now) {
                    leases.insert(id, Lease { holder, until: now + lease });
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
        let keep = *name.keep.lock();
        self.with_log(name, move |ids, group, leases| {
            if !done.is_empty() {
                ids.insert(group, &done, now_ms(), keep)?;
            }
            for hold in released {
                if let Entry::Occupied(lease) = leases.entry(hold.id)
                    && lease.get().holder == hold.holder
                {
                    lease.remove();
                }
            }
            Ok(())
        })
        .await
    }

    /// Works in short turns, so that claims go on meanwhile.
    async fn expire(&self, name: &LogName, keep: Duration) -> Result<(), StoreError> {
        let now_ms = now_ms();
        while self.with_log(name, move |ids, group, _| ids.migrate_some(group, now_ms, keep)).await? {
            sleep(MIGRATION_PAUSE).await;
        }
        self.with_log(name, move |ids, group, _| ids.expire(group, now_ms, keep)).await?;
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
