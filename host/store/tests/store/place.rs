//! Where a test's store lives.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use uuid::Uuid;
use weir_core::MessageId;
use weir_services::{Postgres, process::free_ports};
use weir_store::{Claim, IdempotencyLog, Location, Store};

pub const HOUR: Duration = Duration::from_secs(3600);

pub struct Place {
    pub server: Option<Postgres>,
    dir: TempDir,
}

impl Place {
    pub fn sqlite() -> Self {
        Self { server: None, dir: tempfile::tempdir().unwrap() }
    }

    pub fn postgres() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let [port] = free_ports().unwrap();
        Self { server: Some(Postgres::start(dir.path(), port).unwrap()), dir }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn server(&mut self) -> &mut Postgres {
        self.server.as_mut().unwrap()
    }

    pub fn location(&self) -> Location {
        self.server
            .as_ref()
            .map_or(Location::Sqlite(self.dir().into()), |server| Location::Postgres(server.url()))
    }

    pub async fn open(&self) -> Store {
        Store::open(&self.location()).await.unwrap()
    }

    pub async fn log(&self) -> IdempotencyLog {
        self.open().await.idempotency_log("orders", HOUR)
    }

    /// On PostgreSQL without the table of claims, which vacuum keeps at the size of the work in flight.
    pub fn disk_bytes(&self) -> u64 {
        let Some(server) = &self.server else {
            let folders = [self.dir().read_dir().unwrap(), self.dir().join("store.ids").read_dir().unwrap()];
            // A merge may delete a file meanwhile.
            return folders.into_iter().flatten().flat_map(|file| file?.metadata()).map(|it| it.len()).sum();
        };
        let size = server.sql("SELECT pg_database_size('weir') - pg_total_relation_size('weir_claims')");
        size.unwrap().parse().unwrap()
    }
}

pub fn random_ids(count: usize) -> Vec<MessageId> {
    (0..count).map(|_| MessageId(Uuid::new_v4())).collect()
}

/// Claims the ids and lets them go.
pub async fn ask(log: &IdempotencyLog, ids: &[MessageId]) -> Vec<Claim> {
    let claims = log.claim(ids, HOUR).await.unwrap();
    let answers = claims.answers().to_vec();
    claims.finish(&[]).await.unwrap();
    answers
}

pub async fn complete(log: &IdempotencyLog, ids: &[MessageId]) {
    for batch in ids.chunks(5_000) {
        let claims = log.claim(batch, HOUR).await.unwrap();
        assert!(claims.answers().iter().all(|answer| *answer == Claim::Granted));
        claims.finish(batch).await.unwrap();
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "never saw that {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
