//! Each pipeline's traffic of the last two weeks. What is offered while the store is down is lost.

use super::Fleet;
use crate::{
    StoreError,
    database::sql::{Database, Row, statement},
    kv::check_size,
};

const PERIOD_MS: u64 = 5 * 60 * 1000;
const PERIODS_KEPT: u64 = 14 * 288;

/// Five minutes of a whole group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// Counted from the Unix epoch.
    pub period: u64,
    pub produced: u64,
    pub succeeded: u64,
    pub mean_lag: u64,
}

impl Fleet {
    /// Every host may offer a period. The first one's holds.
    pub async fn record_traffic(&self, pipeline: &str, traffic: Traffic) -> Result<(), StoreError> {
        check_size("pipeline's name", pipeline.len(), Self::MAX_NAME_BYTES)?;
        let Traffic { period, produced, succeeded, mean_lag } = traffic;
        let sql = "INSERT INTO weir_traffic VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        self.store.query(statement!(sql, pipeline, period, produced, succeeded, mean_lag)).await.map(drop)
    }

    /// Oldest first.
    pub async fn traffic(&self, pipeline: &str) -> Result<Vec<Traffic>, StoreError> {
        let sql = "SELECT period, produced, succeeded, mean_lag FROM weir_traffic
                   WHERE pipeline = $1 ORDER BY period DESC LIMIT $2";
        let read = |mut row: Row| {
            let (period, produced) = (row.column()?, row.column()?);
            Ok(Traffic { period, produced, succeeded: row.column()?, mean_lag: row.column()? })
        };
        self.store.query(statement!(sql, pipeline, PERIODS_KEPT)).await?.into_iter().rev().map(read).collect()
    }
}

pub(super) async fn prune(store: &dyn Database) -> Result<(), StoreError> {
    let sql = "DELETE FROM weir_traffic WHERE period < NOW_MS / $1 - $2";
    store.query(statement!(sql, PERIOD_MS, PERIODS_KEPT)).await.map(drop)
}
