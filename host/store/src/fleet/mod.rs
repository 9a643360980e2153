//! What the hosts of a fleet share: desired states, plugins, heartbeats and the journal.
//!
//! Each rule is one statement that both databases run. Beside PostgreSQL a host keeps a copy in its
//! `data_dir`, and once the store is known to be down, no call waits for it.

mod desired;
mod journal;
mod model;
mod plugins;
mod ranges;
mod replica;
mod spool;
mod traffic;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use tokio::task::JoinSet;
use uuid::Uuid;

use self::{journal::Write, replica::Replica};
pub use self::{
    model::{DroppedRange, Entry, Heartbeat, JournalQuery, NewEntry, OldCopy, Versioned},
    traffic::Traffic,
};
use crate::{
    Place, Store, StoreError,
    database::{
        sql::{Database, Row, statement},
        sqlite::Sqlite,
    },
    kv::check_size,
};

const SQLITE_MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/sqlite/fleet/1_fleet.sql"),
    include_str!("../../migrations/sqlite/fleet/2_traffic.sql"),
];
const FORGET_HOSTS_MS: u64 = 10 * 60 * 1000;

#[derive(Clone)]
pub struct Fleet {
    store: Arc<dyn Database>,
    replica: Option<Arc<Replica>>,
    /// Ends with the last clone.
    _background: Arc<JoinSet<()>>,
}

impl Store {
    /// Call it once and clone the result: beside PostgreSQL it locks `data_dir` for its copy.
    pub async fn fleet(&self, data_dir: &Path) -> Result<Fleet, StoreError> {
        let mut background = JoinSet::new();
        let (store, replica): (Arc<dyn Database>, _) = match &self.place {
            Place::Sqlite(dir) => {
                let file = Sqlite::open(dir.join("fleet.sqlite"), SQLITE_MIGRATIONS, self.backend.clone());
                (Arc::new(file.await?), None)
            }
            Place::Postgres(address) => {
                let replica = Arc::new(Replica::open(address, data_dir).await?);
                background.spawn_on(replica.clone().keep_up(), &self.runtime);
                replica.first_contact().await;
                (replica.store.clone(), Some(replica))
            }
        };
        Ok(Fleet { store, replica, _background: Arc::new(background) })
    }
}

impl Fleet {
    /// For a pipeline, a host or a digest.
    pub const MAX_NAME_BYTES: usize = 1024;
    pub const MAX_TEXT_BYTES: usize = 4 << 20;
    pub const MAX_PLUGIN_BYTES: usize = 256 << 20;
    /// A larger [`JournalQuery::limit`] counts as this one.
    pub const MAX_ENTRIES: usize = 100_000;

    /// Whether other hosts can have this store too. If not, nobody would read a heartbeat.
    pub fn is_shared(&self) -> bool {
        self.replica.is_some()
    }

    /// Why the store is out of reach, as of the last try. It lasts until nothing is spooled.
    pub fn problem(&self) -> Option<StoreError> {
        self.store.problem()
    }

    /// By pipeline.
    pub async fn desired(&self) -> Result<BTreeMap<String, Versioned>, StoreError> {
        desired::all(&*self.store).await
    }

    /// Stores `next` with its journal entry if the store has the version before it, and says whether it had.
    /// After an error it may have been stored all the same.
    pub async fn replace_desired(
        &self,
        pipeline: &str,
        next: &Versioned,
        entry: Option<&NewEntry>,
    ) -> Result<bool, StoreError> {
        check_size("pipeline's name", pipeline.len(), Self::MAX_NAME_BYTES)?;
        check_size("desired state", next.json.len(), Self::MAX_TEXT_BYTES)?;
        entry.map_or(Ok(()), check_entry)?;
        if let Some(replica) = &self.replica {
            replica.require_up()?;
            replica.share_plugins_named_in(&next.json).await?;
        }
        desired::replace(&*self.store, pipeline, next, entry).await
    }

    pub async fn old_copies(&self) -> Result<Vec<OldCopy>, StoreError> {
        let Some(replica) = &self.replica else { return Ok(Vec::new()) };
        let read = |mut row: Row| {
            let (pipeline, state) = desired::read(&mut row)?;
            Ok(OldCopy { pipeline, state, is_changed: row.column::<u64>()? > 0 })
        };
        let select = statement!("SELECT pipeline, version, json, local_changes FROM levers");
        replica.copy.query(select).await?.into_iter().map(read).collect()
    }

    pub async fn forget_old_copies(&self) -> Result<(), StoreError> {
        let Some(replica) = &self.replica else { return Ok(()) };
        replica.copy.query(statement!("DELETE FROM levers")).await.map(drop)
    }

    pub async fn put_plugin(&self, digest: &str, bytes: Arc<[u8]>) -> Result<(), StoreError> {
        check_size("digest", digest.len(), Self::MAX_NAME_BYTES)?;
        check_size("plugin", bytes.len(), Self::MAX_PLUGIN_BYTES)?;
        match &self.replica {
            Some(replica) => replica.put_plugin(digest, bytes).await,
            None => self.store.query(plugins::put(digest, bytes)).await.map(drop),
        }
    }

    /// While the store is down, a plugin that the local copy lacks is an error.
    pub async fn plugin(&self, digest: &str) -> Result<Option<Arc<[u8]>>, StoreError> {
        match &self.replica {
            Some(replica) => replica.plugin(digest).await,
            None => plugins::get(&*self.store, digest).await,
        }
    }

    /// Removes unused plugins an hour after they were last put, hosts after 10 minutes of silence,
    /// traffic after 14 days, and journal entries after 90 days.
    pub async fn prune(&self, plugins_in_use: &[String]) -> Result<(), StoreError> {
        if let Some(replica) = &self.replica {
            replica.prune_copy(plugins_in_use).await?;
        }
        plugins::prune(&*self.store, plugins_in_use).await?;
        self.store
            .query(statement!("DELETE FROM weir_hosts WHERE beat_ms < NOW_MS - $1", FORGET_HOSTS_MS))
            .await?;
        traffic::prune(&*self.store).await?;
        journal::prune(&*self.store).await
    }

    pub async fn beat(&self, host: &str, json: &str) -> Result<(), StoreError> {
        check_size("host's name", host.len(), Self::MAX_NAME_BYTES)?;
        check_size("heartbeat", json.len(), Self::MAX_TEXT_BYTES)?;
        let sql = "INSERT INTO weir_hosts VALUES ($1, NOW_MS, $2)
                   ON CONFLICT (host) DO UPDATE SET beat_ms = NOW_MS, json = $2";
        self.store.query(statement!(sql, host, json)).await.map(drop)
    }

    pub async fn leave(&self, host: &str) -> Result<(), StoreError> {
        self.store.query(statement!("DELETE FROM weir_hosts WHERE host = $1", host)).await.map(drop)
    }

    /// In the order of their names.
    pub async fn hosts(&self) -> Result<Vec<Heartbeat>, StoreError> {
        let read = |mut row: Row| {
            let (host, silent_ms, json) = (row.column()?, row.column::<i64>()?, row.column()?);
            Ok(Heartbeat { host, silent_for: Duration::from_millis(silent_ms.try_into().unwrap_or(0)), json })
        };
        let select = statement!("SELECT host, NOW_MS - beat_ms, json FROM weir_hosts ORDER BY host");
        self.store.query(select).await?.into_iter().map(read).collect()
    }

    /// Durable on return. The same key again changes nothing.
    pub async fn append(&self, entry: &NewEntry) -> Result<(), StoreError> {
        check_entry(entry)?;
        self.write(&[Write::entry(entry, None)]).await
    }

    /// Sets [`Entry::followed`], if there is such an entry.
    pub async fn follow_up(&self, key: Uuid, text: &str) -> Result<(), StoreError> {
        check_size("follow-up", text.len(), Self::MAX_TEXT_BYTES)?;
        self.write(&[Write { key, entry: None, followed: Some(text.to_owned()), pack: None }]).await
    }

    /// Sets [`Entry::replayed`], if there is such an entry and it has drops.
    pub async fn mark_replayed(&self, id: u64, messages: u64) -> Result<(), StoreError> {
        if let Some(replica) = &self.replica {
            replica.require_up()?;
        }
        let sql = "UPDATE weir_journal SET followed = $2 WHERE id = $1 AND dropped > 0";
        self.store.query(statement!(sql, id, &*format!("{}{messages}", Entry::REPLAYED))).await.map(drop)
    }

    /// Creates the entry on first use, then adds to it. Durable on return.
    pub async fn append_drops(&self, run: &NewEntry, ranges: &[DroppedRange]) -> Result<(), StoreError> {
        check_entry(run)?;
        let writes: Vec<_> =
            ranges::pack(ranges).into_iter().map(|pack| Write::entry(run, Some(pack))).collect();
        if writes.is_empty() { self.append(run).await } else { self.write(&writes).await }
    }

    /// While there is a [`Self::problem`] with PostgreSQL, only what this host has spooled.
    pub async fn journal(&self, query: &JournalQuery) -> Result<Vec<Entry>, StoreError> {
        let query = &JournalQuery { limit: query.limit.min(Self::MAX_ENTRIES), ..query.clone() };
        let Some(replica) = &self.replica else { return journal::search(&*self.store, query).await };
        if replica.require_up().is_ok()
            && let Ok(entries) = journal::search(&*self.store, query).await
        {
            return Ok(entries);
        }
        spool::search(&replica.copy, query).await
    }

    pub async fn entry(&self, id: u64) -> Result<Option<Entry>, StoreError> {
        match self.spool_with(id)? {
            Some(copy) => Ok(spool::entries(copy).await?.into_iter().find(|entry| entry.id == id)),
            None => journal::entry(&*self.store, id).await,
        }
    }

    /// A page of an entry's ranges, and the cursor of the next. The last page may be empty.
    pub async fn dropped(
        &self,
        id: u64,
        after: Option<u64>,
    ) -> Result<(Vec<DroppedRange>, Option<u64>), StoreError> {
        match self.spool_with(id)? {
            Some(copy) => spool::dropped(copy, id, after.unwrap_or(0)).await,
            None => journal::dropped(&*self.store, id, after.unwrap_or(0)).await,
        }
    }

    async fn write(&self, writes: &[Write]) -> Result<(), StoreError> {
        match &self.replica {
            Some(replica) => replica.write(writes).await,
            None => self.store.transact(journal::statements(writes)).await.map(drop),
        }
    }

    /// The local copy, for a provisional id. A stored entry is refused while part of it may be spooled.
    fn spool_with(&self, id: u64) -> Result<Option<&Sqlite>, StoreError> {
        match &self.replica {
            Some(replica) if id > Entry::SPOOLED_IDS => Ok(Some(&replica.copy)),
            Some(replica) => replica.require_up().map(|()| None),
            None => Ok(None),
        }
    }
}

fn check_entry(entry: &NewEntry) -> Result<(), StoreError> {
    let texts = [&entry.pipeline, &entry.host, &entry.by, &entry.action, &entry.detail];
    let size = texts.into_iter().chain(&entry.reason).map(String::len).sum();
    check_size("journal entry", size, Fleet::MAX_TEXT_BYTES)
}
