//! A PostgreSQL store together with this host's copy of it, which stands in while the store is down.
//!
//! The link is up only while nothing is spooled. So a direct write never overtakes a spooled one,
//! and a state that reaches the fleet never names a plugin that is still on its way.

use std::{path::Path, sync::Arc, time::Duration};

use tokio::{sync::Mutex, task::spawn_blocking};

use super::{journal, journal::Write, plugins, spool};
use crate::{
    StoreError,
    database::{
        file,
        postgres::{DEADLINE, Link, Postgres, address::Address},
        sql::{Database, Statement, statement},
        sqlite::Sqlite,
    },
};

const MIGRATIONS: &[&str] = &[include_str!("../../migrations/sqlite/copy/1_copy.sql")];
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Replica {
    pub store: Arc<Postgres>,
    pub copy: Sqlite,
    /// Keeps a write from being spooled just as the link is declared up.
    spooling: Mutex<()>,
}

impl Replica {
    pub async fn open(address: &Address, data_dir: &Path) -> Result<Self, StoreError> {
        let dir = data_dir.to_owned();
        let lock = spawn_blocking(move || file::lock(&dir)).await.map_err(StoreError::unavailable)??;
        let copy = Sqlite::open(data_dir.join("fleet-copy.sqlite"), MIGRATIONS, lock).await?;
        Ok(Self { store: Arc::new(Postgres::new(address)?), copy, spooling: Mutex::new(()) })
    }

    /// Waits briefly to learn whether the store is there.
    pub async fn first_contact(&self) {
        let mut link = self.store.link.subscribe();
        let _ = tokio::time::timeout(DEADLINE, link.wait_for(|link| !matches!(link, Link::CatchingUp))).await;
    }

    pub async fn put_plugin(&self, digest: &str, bytes: Arc<[u8]>) -> Result<(), StoreError> {
        let put = || plugins::put(digest, bytes.clone());
        if self.require_up().is_ok() && self.store.query(put()).await.is_ok() {
            self.keep_plugin(digest, bytes).await;
            return Ok(());
        }
        spool::check_room(&self.copy).await?;
        self.spool(vec![put(), statement!("INSERT OR IGNORE INTO unsent_plugins VALUES ($1)", digest)]).await
    }

    pub async fn plugin(&self, digest: &str) -> Result<Option<Arc<[u8]>>, StoreError> {
        if let Some(bytes) = plugins::get(&self.copy, digest).await? {
            return Ok(Some(bytes));
        }
        let fetched = plugins::get(&*self.store, digest).await?;
        if let Some(bytes) = &fetched {
            self.keep_plugin(digest, bytes.clone()).await;
        }
        Ok(fetched)
    }

    /// The store has it, so a full disk stops no swap.
    async fn keep_plugin(&self, digest: &str, bytes: Arc<[u8]>) {
        if let Err(error) = self.copy.query(plugins::put(digest, bytes)).await {
            tracing::warn!(%error, digest, "cannot keep a copy of a plugin in data_dir");
        }
    }

    pub async fn prune_copy(&self, plugins_in_use: &[String]) -> Result<(), StoreError> {
        plugins::prune(&self.copy, &[plugins_in_use, &self.unsent_plugins().await?].concat()).await
    }

    pub async fn write(&self, writes: &[Write]) -> Result<(), StoreError> {
        if self.require_up().is_ok() && self.store.transact(journal::statements(writes)).await.is_ok() {
            return Ok(());
        }
        spool::check_room(&self.copy).await?;
        self.spool(writes.iter().map(spool::push).collect::<Result<_, _>>()?).await
    }

    pub fn require_up(&self) -> Result<(), StoreError> {
        self.store.problem().map_or(Ok(()), Err)
    }

    /// Runs until it is aborted.
    pub async fn keep_up(self: Arc<Self>) {
        let mut link = self.store.link.subscribe();
        while link.wait_for(|link| !matches!(link, Link::Up)).await.is_ok() {
            let was_down = link.borrow().failure().is_some();
            match self.catch_up().await {
                Ok(()) if was_down => tracing::info!("the store is back, and has all that was spooled"),
                Ok(()) => {}
                Err(error) => {
                    self.store.link.send_replace(Link::Down(error));
                    tokio::time::sleep(PROBE_INTERVAL).await;
                }
            }
        }
    }

    async fn catch_up(&self) -> Result<(), StoreError> {
        self.store.probe().await?;
        loop {
            let spooling = self.spooling.lock().await;
            let (unsent, (writes, last_turn)) =
                (self.unsent_plugins().await?, spool::oldest(&self.copy).await?);
            if unsent.is_empty() && writes.is_empty() {
                self.store.shift(|link| matches!(link, Link::CatchingUp), Link::Up);
                return self.require_up();
            }
            drop(spooling);
            for digest in unsent {
                self.share_plugin(&digest).await?;
                self.copy.query(statement!("DELETE FROM unsent_plugins WHERE digest = $1", &*digest)).await?;
            }
            self.store
                .transact(journal::statements(&writes).into_iter().map(Statement::bulky).collect())
                .await?;
            spool::remove_through(&self.copy, last_turn).await?;
        }
    }

    async fn spool(&self, statements: Vec<Statement>) -> Result<(), StoreError> {
        let _spooling = self.spooling.lock().await;
        self.store.shift(|link| matches!(link, Link::Up), Link::CatchingUp);
        self.copy.transact(statements).await.map(drop)
    }

    async fn unsent_plugins(&self) -> Result<Vec<String>, StoreError> {
        plugins::digests(&self.copy, statement!("SELECT digest FROM unsent_plugins")).await
    }

    /// Other hosts may have pruned the plugins of a swap that waited here for the store.
    pub async fn share_plugins_named_in(&self, json: &str) -> Result<(), StoreError> {
        let named = statement!("SELECT digest FROM weir_plugins WHERE instr($1, digest)", json);
        for digest in plugins::digests(&self.copy, named).await? {
            self.share_plugin(&digest).await?;
        }
        Ok(())
    }

    async fn share_plugin(&self, digest: &str) -> Result<(), StoreError> {
        let touch =
            statement!("UPDATE weir_plugins SET put_ms = NOW_MS WHERE digest = $1 RETURNING put_ms", digest);
        if self.store.query(touch).await?.is_empty()
            && let Some(bytes) = plugins::get(&self.copy, digest).await?
        {
            self.store.query(plugins::put(digest, bytes)).await?;
        }
        Ok(())
    }
}
