//! What the host measures for a pipeline's engine: its own CPU, and the load on the downstream.
//!
//! Reading never waits, since the driver does it. A load that cannot be measured is unknown, not zero.

mod cpu;
mod pool;
pub mod prometheus;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use weir_config::Secret;
use weir_engine::Readings;
use weir_sql::Database;

use self::pool::PoolProbe;

const LONGEST_QUERY_GAP: Duration = Duration::from_secs(5);

pub struct Probes {
    pool: Option<PoolProbe>,
    query: Option<LoadQuery>,
}

struct LoadQuery {
    latest: watch::Receiver<Result<Option<f64>, String>>,
    _asking: AbortOnDropHandle<()>,
}

impl Probes {
    pub fn start(
        flow: &weir_config::Flow,
        prometheus: Option<&watch::Sender<Secret>>,
        database: Option<Arc<Database>>,
    ) -> Self {
        let gap = flow.rules.auto_rate.unwrap_or(LONGEST_QUERY_GAP).min(LONGEST_QUERY_GAP);
        let query = prometheus.map(watch::Sender::subscribe).zip(flow.downstream_load.clone());
        Self {
            pool: database.map(|database| PoolProbe::new(database, Instant::now())),
            query: query.map(|(url, query)| LoadQuery::start(url, query, gap)),
        }
    }

    /// The user's query goes before the SQL pool.
    pub fn read(&mut self, now: Instant) -> Readings {
        let sql_pool = self.pool.as_mut().map(|pool| pool.read(now));
        let downstream_load = match &self.query {
            Some(query) => query.latest.borrow().clone().ok().flatten(),
            None => sql_pool.map(|pool| pool.in_use as f64 / pool.max as f64),
        };
        Readings { cpu: cpu::share(now), downstream_load, sql_pool }
    }

    /// Why the query has no answer.
    pub fn problem(&self) -> Option<String> {
        self.query.as_ref()?.latest.borrow().clone().err()
    }
}

impl LoadQuery {
    fn start(url: watch::Receiver<Secret>, query: String, gap: Duration) -> Self {
        let (answers, latest) = watch::channel(Ok(None));
        let asking = tokio::spawn(async move {
            loop {
                let url = url.borrow().clone();
                let answer = match prometheus::query(&url.0, &query).await {
                    // A little over 1 is a rate's rounding; far over it is a percentage.
                    Ok(load) if (0.0..2.0).contains(&load) => Ok(Some(load.min(1.0))),
                    Ok(load) => Err(format!("the query gives {load}; make it give a share from 0 to 1")),
                    Err(error) => Err(format!("{error:#}")),
                };
                answers.send(answer).ok();
                tokio::time::sleep(gap).await;
            }
        });
        Self { latest, _asking: AbortOnDropHandle::new(asking) }
    }
}
