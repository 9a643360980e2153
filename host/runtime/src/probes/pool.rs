//! How full a pipeline's SQL pool is, and how long calls have lately waited for it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use weir_engine::PoolFigures;
use weir_sql::{Database, PoolUse};

const WINDOW: Duration = Duration::from_secs(2);

pub struct PoolProbe {
    database: Arc<Database>,
    mark: (Instant, PoolUse),
    wait: Duration,
}

impl PoolProbe {
    pub fn new(database: Arc<Database>, now: Instant) -> Self {
        Self { mark: (now, database.pool_use()), database, wait: Duration::ZERO }
    }

    pub fn read(&mut self, now: Instant) -> PoolFigures {
        let (pool, (since, before)) = (self.database.pool_use(), self.mark);
        // While every connection is held, no wait ends, and that does not make the wait zero.
        if now - since >= WINDOW && (pool.waits > before.waits || pool.in_use < pool.max) {
            self.wait = (pool.waited - before.waited).div_f64((pool.waits - before.waits).max(1) as f64);
            self.mark = (now, pool);
        }
        PoolFigures { max: pool.max, in_use: pool.in_use, wait_ms: self.wait.as_secs_f64() * 1e3 }
    }
}
