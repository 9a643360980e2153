//! Holds one instance's memories and tables to their limits.

use async_trait::async_trait;
use wasmtime::ResourceLimiterAsync;

use crate::{
    Fault,
    gauge::{Gauge, Held},
    limits::{CORE_INSTANCES, MEMORIES, TABLE_ELEMENTS, TABLES},
};

/// Counts all of an instance's memories together, and likewise its tables, and charges them to the budget.
pub(crate) struct Limiter {
    limit_bytes: usize,
    used_bytes: usize,
    warm_bytes: usize,
    table_elements: usize,
    tables: Held,
    gauge: Gauge,
}

impl Limiter {
    pub fn new(limit_bytes: usize, gauge: Gauge) -> Self {
        Self { limit_bytes, used_bytes: 0, warm_bytes: 0, table_elements: 0, tables: gauge.hold(0), gauge }
    }

    pub fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    /// What the instance holds now is what it needs to exist; the rest is growth.
    pub fn mark_warm(&mut self) {
        self.warm_bytes = self.used_bytes;
        self.gauge.end_init();
    }

    /// Linear memory never shrinks. Retiring at half the headroom keeps a slow leak from failing a call.
    pub fn has_outgrown(&self) -> bool {
        self.used_bytes - self.warm_bytes > (self.limit_bytes - self.warm_bytes) / 2
    }
}

#[async_trait]
impl ResourceLimiterAsync for Limiter {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let more = desired.saturating_sub(current);
        if self.used_bytes.saturating_add(more) > self.limit_bytes {
            // A mere refusal would surface as the guest allocator's abort, which names no cause.
            return Err(Fault::Memory { limit_bytes: self.limit_bytes }.into());
        }
        self.used_bytes += more;
        if current == 0 {
            self.gauge.add_memory(more);
        } else {
            self.gauge.grow_memory(more).await;
        }
        Ok(true)
    }

    async fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let more = desired.saturating_sub(current);
        let elements = self.table_elements.saturating_add(more);
        wasmtime::ensure!(elements <= TABLE_ELEMENTS, "its tables went past {TABLE_ELEMENTS} elements");
        self.table_elements = elements;
        self.tables.add(more * size_of::<usize>());
        Ok(true)
    }

    fn instances(&self) -> usize {
        CORE_INSTANCES
    }

    fn tables(&self) -> usize {
        TABLES
    }

    fn memories(&self) -> usize {
        MEMORIES
    }
}
